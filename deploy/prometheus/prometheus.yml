# For compose's `observe` profile. A service's name resolves to all of its replicas.
global:
  scrape_interval: 10s
  evaluation_interval: 10s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: hotplug
    dns_sd_configs:
      - {names: [registry, runtime, publisher, gateway], type: A, port: 8080, refresh_interval: 10s}
