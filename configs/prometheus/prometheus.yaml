# Scrapes a gateway on this machine. Paths are relative to this file's directory.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - rules.yaml

scrape_configs:
  # rules.yaml selects the gateway by this job name.
  - job_name: weighbridge
    authorization:
      # Contains a key whose hash is in `metrics_key_sha256`.
      credentials_file: /etc/prometheus/weighbridge.key
    static_configs:
      # One target per gateway: every Ingress serves the same totals, so two would double-count.
      - targets: ["127.0.0.1:8000"]
