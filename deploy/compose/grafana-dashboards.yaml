apiVersion: 1
providers:
  - name: wanbridge
    type: file
    options: {path: /etc/grafana/dashboards}
