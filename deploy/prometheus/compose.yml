# For the Prometheus of docker-compose.yml.
global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: pacecar
    static_configs:
      - targets: ["train:9464"]
