apiVersion: 1
providers:
  - name: Offscript
    folder: Offscript
    type: file
    options:
      path: /etc/grafana/dashboards
