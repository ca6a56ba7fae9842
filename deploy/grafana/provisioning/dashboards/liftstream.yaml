apiVersion: 1
providers:
  - {name: Liftstream, type: file, options: {path: /etc/grafana/dashboards}}
