# offbook's pods are reached by Ray's pods alone.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: offbook
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/part-of: offbook}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/part-of: offbook, app.kubernetes.io/component: ray}
---
# But for KubeRay's operator, which asks the dashboard about the job, and Prometheus. Both need the token too.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: offbook-ray
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/part-of: offbook, app.kubernetes.io/component: ray}
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector: {}
          podSelector:
            matchLabels: {app.kubernetes.io/component: kuberay-operator}
      ports: [{port: 8265}]
    - from:
        - namespaceSelector: {}
          podSelector:
            matchLabels: {app.kubernetes.io/name: prometheus}
      ports: [{port: 8080}]
