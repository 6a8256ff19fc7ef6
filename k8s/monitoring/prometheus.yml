# For a Ray on this machine. Prometheus does not expand ~, so link the token beside this file:
#   ln -s ~/.ray/auth_token k8s/monitoring/token
#   prometheus --config.file=k8s/monitoring/prometheus.yml --web.listen-address=127.0.0.1:9090
global:
  scrape_interval: 5s
scrape_configs:
  - job_name: ray
    authorization:
      credentials_file: token
    file_sd_configs:
      - files: [/tmp/ray/prom_metrics_service_discovery.json]  # Ray keeps this up to date
        refresh_interval: 5s
