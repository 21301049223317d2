# For a Prometheus on the machine that runs `pacecar train --metrics-port 9464`.
global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: pacecar
    static_configs:
      - targets: ["127.0.0.1:9464"]
