global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [alerts.yaml]

scrape_configs:
  - job_name: wanbridge
    static_configs:
      - targets: ["wanbridge-eu:9720", "wanbridge-us:9720"]
