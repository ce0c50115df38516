# A scrape, an evaluation and Alertmanager's group_wait add up to 40 s at most. Addresses are in targets/.
global:
  scrape_interval: 15s
  evaluation_interval: 15s
  # To link alerts to your own copy of docs/runbook.md:
  # external_labels: {runbook_url: "https://git.example.com/ops/model-floor/blob/main/docs/runbook.md"}

rule_files:
  - rules.yml

alerting:
  alertmanagers:
    - file_sd_configs:
        - files: [targets/alertmanagers.yml]

# ModelFloorExporterDown looks for these two job names.
scrape_configs:
  - job_name: model-floor
    file_sd_configs:
      - files: [targets/exporters.yml]

  - job_name: model-floor-push
    honor_labels: true
    file_sd_configs:
      - files: [targets/pushgateways.yml]
