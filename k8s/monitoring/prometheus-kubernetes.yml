# For a Prometheus in the job's namespace, which may list pods. Mount the Ray cluster's token Secret at /etc/ray.
# KubeRay makes a new one with each cluster: for one that lasts, name your own in the RayJob's authOptions.secretName.
global:
  scrape_interval: 15s
scrape_configs:
  - job_name: ray
    authorization:
      credentials_file: /etc/ray/auth_token
    kubernetes_sd_configs:
      - role: pod
        namespaces: {own_namespace: true}
        selectors: [{role: pod, label: "app.kubernetes.io/part-of=offbook,ray.io/is-ray-node=yes"}]
    relabel_configs:
      - {source_labels: [__meta_kubernetes_pod_container_port_name], regex: metrics, action: keep}
