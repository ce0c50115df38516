# docker compose --file deploy/compose.yaml up --detach          the exporter, Prometheus and Alertmanager
# docker compose --file deploy/compose.yaml run --rm pipeline    one guarded run
name: model-floor

x-hardened: &hardened
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-model-floor: &model-floor
  <<: *hardened
  build:
    context: ..
    dockerfile: deploy/Containerfile
  init: true

services:
  pipeline:
    <<: *model-floor
    profiles: [pipeline]
    command:
      [run, --pipeline, blog, --floor, claude-opus-5, --artifact, "drafts/*.md", --,
       claude, -p, "Write today's post in drafts/.", --model, claude-opus-5, --permission-mode, acceptEdits]
    environment: [ANTHROPIC_API_KEY]
    volumes:
      - state:/var/lib/model-floor
      - work:/work

  exporter:
    <<: *model-floor
    # Every address of the Compose network. No port of it is published.
    command: [exporter, --listen, "0.0.0.0:9793", --cache-dir, /var/cache/model-floor]
    read_only: true
    restart: unless-stopped
    healthcheck:
      test: [CMD, python3, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:9793/healthz')"]
    volumes:
      - state:/var/lib/model-floor:ro
      - cache:/var/cache/model-floor

  prometheus:
    <<: *hardened
    image: prom/prometheus:v3.5.0
    command:
      [--config.file=/etc/prometheus/prometheus.yml, --storage.tsdb.path=/prometheus,
       --web.user-assets=/etc/prometheus/pages, "--web.external-url=http://127.0.0.1:9090"]
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    configs:
      - {source: exporters, target: /etc/prometheus/targets/exporters.yml}
      - {source: alertmanagers, target: /etc/prometheus/targets/alertmanagers.yml}
    volumes:
      - ./prometheus/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./prometheus/rules.yml:/etc/prometheus/rules.yml:ro
      - ./prometheus/pages/runbook.html:/etc/prometheus/pages/runbook.html:ro
      - prometheus:/prometheus

  alertmanager:
    <<: *hardened
    image: prom/alertmanager:v0.28.1
    command: [--config.file=/etc/alertmanager/alertmanager.yml, --storage.path=/alertmanager, --cluster.listen-address=]
    restart: unless-stopped
    ports: ["127.0.0.1:9093:9093"]
    volumes:
      - ./prometheus/alertmanager.yml:/etc/alertmanager/alertmanager.yml:ro
      - alertmanager:/alertmanager

configs:
  exporters:
    content: '- targets: ["exporter:9793"]'
  alertmanagers:
    content: '- targets: ["alertmanager:9093"]'

volumes:
  alertmanager:
  cache:
  prometheus:
  state:
  work:
