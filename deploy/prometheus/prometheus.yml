global:
  # Keep it under alert_hold_seconds (45), so that no alert can come and go between two scrapes.
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [rules.yml]

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["alertmanager:9093"]

scrape_configs:
  - job_name: offscript
    # With tokens set, add:  authorization: {credentials_file: /path/to/read-token}
    static_configs:
      - targets: ["offscript:8000"]
