# promtool test rules deploy/prometheus/rules.test.yml
rule_files: [rules.yml]
evaluation_interval: 1m

tests:
  - name: A pipeline's first fallback fires at once and ends after 15 minutes
    interval: 1m
    input_series:
      - &up
        series: 'up{job="model-floor"}'
        values: 1x1600
      - series: 'model_floor_last_switch_timestamp_seconds{pipeline="a", source="auto", floor="below"}'
        values: _x5 300x30
      - series: 'model_floor_last_switch_timestamp_seconds{pipeline="b", source="auto", floor="met"}'
        values: _x5 300x30
    promql_expr_test:
      - expr: count by (alertname, pipeline, severity) (ALERTS{alertstate="firing"})
        eval_time: 4m
        exp_samples: []
      - expr: count by (alertname, pipeline, severity) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - {value: 1, labels: '{alertname="ModelFloorFallback", pipeline="a", severity="warning"}'}
          - {value: 1, labels: '{alertname="ModelFloorFallback", pipeline="b", severity="warning"}'}
      - expr: count by (alertname, pipeline, severity) (ALERTS{alertstate="firing"})
        eval_time: 21m
        exp_samples: []

  - name: Each fresh runner's fallback is an alert of its own, even an older one pushed later
    interval: 1m
    input_series:
      - *up
      - series: 'model_floor_last_switch_timestamp_seconds{pipeline="a", source="auto", floor="met"}'
        values: 60x4 240x19 120x5
    promql_expr_test:
      - expr: count by (at) (ALERTS{alertstate="firing"})
        eval_time: 1m
        exp_samples:
          - {value: 1, labels: '{at="1970-01-01 00:01:00 +0000 UTC"}'}
      - expr: count by (at) (ALERTS{alertstate="firing"})
        eval_time: 6m
        exp_samples:
          - {value: 1, labels: '{at="1970-01-01 00:04:00 +0000 UTC"}'}
      - expr: count by (at) (ALERTS{alertstate="firing"})
        eval_time: 26m
        exp_samples:
          - {value: 1, labels: '{at="1970-01-01 00:02:00 +0000 UTC"}'}

  - name: An outage repeats no old event, and hides no new one
    interval: 1m
    input_series:
      - *up
      - series: 'model_floor_last_switch_timestamp_seconds{pipeline="a", source="auto", floor="met"}'
        values: 0x20 stale _x38 0x5
      - series: 'model_floor_last_switch_timestamp_seconds{pipeline="b", source="auto", floor="met"}'
        values: 0x20 stale _x38 1500x5
    promql_expr_test:
      - expr: count by (alertname, pipeline, severity) (ALERTS{alertstate="firing"})
        eval_time: 61m
        exp_samples:
          - {value: 1, labels: '{alertname="ModelFloorFallback", pipeline="b", severity="warning"}'}

  - name: Events over a day old are history
    interval: 1m
    input_series:
      - *up
      - series: 'model_floor_last_switch_timestamp_seconds{pipeline="a", source="auto", floor="below"}'
        values: -90000x5
    promql_expr_test:
      - expr: count by (alertname, pipeline, severity) (ALERTS{alertstate="firing"})
        eval_time: 1m
        exp_samples: []

  - name: A resume within the floor is only counted
    interval: 1m
    input_series:
      - *up
      - series: 'model_floor_last_switch_timestamp_seconds{pipeline="a", source="resume", floor="below"}'
        values: _x5 300x30
      - series: 'model_floor_last_switch_timestamp_seconds{pipeline="b", source="resume", floor="met"}'
        values: _x5 300x30
    promql_expr_test:
      - expr: count by (alertname, pipeline, severity) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - {value: 1, labels: '{alertname="ModelFloorResumeSwitch", pipeline="a", severity="warning"}'}

  - name: Silent switches
    interval: 1m
    input_series:
      - *up
      - series: 'model_floor_last_switch_timestamp_seconds{pipeline="a", source="silent", floor="below"}'
        values: _x5 300x30
      - series: 'model_floor_last_switch_timestamp_seconds{pipeline="b", source="silent", floor="met"}'
        values: _x5 300x30
    promql_expr_test:
      - expr: count by (alertname, pipeline, severity) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - {value: 1, labels: '{alertname="ModelFloorSilentSwitch", pipeline="a", severity="warning"}'}
          - {value: 1, labels: '{alertname="ModelFloorSilentSwitch", pipeline="b", severity="warning"}'}

  - name: A requested switch alerts only below the floor
    interval: 1m
    input_series:
      - *up
      - series: 'model_floor_last_switch_timestamp_seconds{pipeline="a", source="command", floor="below"}'
        values: _x5 300x30
      - series: 'model_floor_last_switch_timestamp_seconds{pipeline="b", source="sdk", floor="met"}'
        values: _x5 300x30
    promql_expr_test:
      - expr: count by (alertname, pipeline, severity) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - {value: 1, labels: '{alertname="ModelFloorRequestedSwitch", pipeline="a", severity="warning"}'}

  - name: Every verdict but approval alerts
    interval: 1m
    input_series:
      - *up
      - series: 'model_floor_last_run_timestamp_seconds{pipeline="a", verdict="below_floor"}'
        values: _x5 300x5
      - series: 'model_floor_last_run_timestamp_seconds{pipeline="b", verdict="unverified"}'
        values: _x5 300x5
      - series: 'model_floor_last_run_timestamp_seconds{pipeline="c", verdict="failed"}'
        values: _x5 300x5
      - series: 'model_floor_last_run_timestamp_seconds{pipeline="d", verdict="approved"}'
        values: _x5 300x5
    promql_expr_test:
      - expr: count by (alertname, pipeline, severity) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - {value: 1, labels: '{alertname="ModelFloorRunBelowFloor", pipeline="a", severity="critical"}'}
          - {value: 1, labels: '{alertname="ModelFloorRunNotApproved", pipeline="b", severity="warning"}'}
          - {value: 1, labels: '{alertname="ModelFloorRunNotApproved", pipeline="c", severity="warning"}'}

  - name: A death after a halt pages, names its own run and not a later one, and links to the runbook
    interval: 1m
    external_url: http://prometheus.example.com
    input_series:
      - *up
      - series: 'model_floor_last_death_timestamp_seconds{pipeline="a", after="halt"}'
        values: _x5 300.123x5
      - series: 'model_floor_cause_timestamp_seconds{pipeline="a", after="halt", run_id="died"}'
        values: _x5 300.123x5
      - series: 'model_floor_cause_timestamp_seconds{pipeline="a", source="auto", floor="met", run_id="later"}'
        values: _x6 360x4
      - series: 'model_floor_cause_timestamp_seconds{pipeline="b", verdict="failed", run_id="elsewhere"}'
        values: _x5 300.123x5
    promql_expr_test:
      - expr: count by (alertname, pipeline, severity) (ALERTS{alertstate="firing"})
        eval_time: 7m
        exp_samples:
          - {value: 1, labels: '{alertname="ModelFloorRunDied", pipeline="a", severity="critical"}'}
    alert_rule_test:
      - alertname: ModelFloorRunDied
        eval_time: 7m
        exp_alerts:
          - exp_labels: {pipeline: a, after: halt, severity: critical, at: "1970-01-01 00:05:00.123 +0000 UTC"}
            exp_annotations:
              summary: A run of a died after a halt, before it had recovered
              description: Start with `model-floor show --run died`.
              runbook: http://prometheus.example.com/user/runbook.html#modelfloorrundied

  - name: A runner that stops pushing while its run is below the floor pages for 15 minutes
    interval: 1m
    input_series:
      - *up
      - series: 'model_floor_open_switch_timestamp_seconds{pipeline="lost", source="auto", floor="below"}'
        values: 30x30
      - series: 'push_time_seconds{job="model-floor", pipeline="lost", source="auto", floor="below"}'
        values: 30x30
      - series: 'push_time_seconds{job="model-floor", pipeline="lost"}'  # a healthy runner
        values: 0+60x30
      - series: 'model_floor_open_switch_timestamp_seconds{pipeline="waiting", source="auto", floor="below"}'
        values: 30x30
      - series: 'push_time_seconds{job="model-floor", pipeline="waiting", source="auto", floor="below"}'
        values: 0+60x30
      - series: 'model_floor_open_switch_timestamp_seconds{pipeline="within", source="auto", floor="met"}'
        values: 30x30
      - series: 'push_time_seconds{job="model-floor", pipeline="within", source="auto", floor="met"}'
        values: 30x30
    promql_expr_test:
      - expr: count by (alertname, pipeline, severity) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples: []
      - expr: count by (alertname, pipeline, severity) (ALERTS{alertstate="firing"})
        eval_time: 6m
        exp_samples:
          - {value: 1, labels: '{alertname="ModelFloorRunnerLost", pipeline="lost", severity="critical"}'}
      - expr: count by (alertname, pipeline, severity) (ALERTS{alertstate="firing"})
        eval_time: 21m
        exp_samples: []

  - name: An event with no known run still alerts, and the runbook can be elsewhere
    interval: 1m
    external_labels: {runbook_url: "https://wiki.example.com/runbook"}
    input_series:
      - *up
      - series: 'model_floor_last_error_timestamp_seconds{pipeline="a", component="hook"}'
        values: _x5 300x5
    alert_rule_test:
      - alertname: ModelFloorGuardError
        eval_time: 7m
        exp_alerts:
          - exp_labels: {pipeline: a, component: hook, severity: warning, at: "1970-01-01 00:05:00 +0000 UTC"}
            exp_annotations:
              summary: The guard failed in a (hook)
              description: Look near 1970-01-01 00:05:00 +0000 UTC in `model-floor runs --pipeline a`.
              runbook: https://wiki.example.com/runbook#modelfloorguarderror

  - name: A refused switch alerts, and a refused call does not
    interval: 1m
    input_series:
      - *up
      - series: 'model_floor_last_denial_timestamp_seconds{pipeline="a", event="PreModelSwitch"}'
        values: _x5 300x5
      - series: 'model_floor_last_denial_timestamp_seconds{pipeline="b", event="PreToolUse"}'
        values: _x5 300x5
    promql_expr_test:
      - expr: count by (alertname, pipeline, severity) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - {value: 1, labels: '{alertname="ModelFloorSwitchRefused", pipeline="a", severity="warning"}'}

  - name: A guard error
    interval: 1m
    input_series:
      - *up
      - series: 'model_floor_last_error_timestamp_seconds{pipeline="a", component="gate"}'
        values: _x5 300x5
    promql_expr_test:
      - expr: count by (alertname, pipeline, severity) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - {value: 1, labels: '{alertname="ModelFloorGuardError", pipeline="a", severity="warning"}'}

  - name: Cache spend adds up its sources, without a sum that a Pushgateway kept from another day
    interval: 1m
    input_series:
      - *up
      - series: 'model_floor_day_cache_write_usd{pipeline="a", source="auto"}'
        values: 3x5
      - series: 'model_floor_last_cache_write_timestamp_seconds{pipeline="a", source="auto"}'
        values: 0x5
      - series: 'model_floor_day_cache_write_usd{pipeline="a", source="resume"}'
        values: 2.5x5
      - series: 'model_floor_last_cache_write_timestamp_seconds{pipeline="a", source="resume"}'
        values: 0x5
      - series: 'model_floor_day_cache_write_usd{pipeline="b", source="auto"}'
        values: 3x5
      - series: 'model_floor_last_cache_write_timestamp_seconds{pipeline="b", source="auto"}'
        values: 0x5
      - series: 'model_floor_day_cache_write_usd{pipeline="b", source="resume"}'
        values: 9x5
      - series: 'model_floor_last_cache_write_timestamp_seconds{pipeline="b", source="resume"}'
        values: -90000x5
    promql_expr_test:
      - expr: count by (alertname, pipeline, severity) (ALERTS{alertstate="firing"})
        eval_time: 1m
        exp_samples:
          - {value: 1, labels: '{alertname="ModelFloorCacheSpend", pipeline="a", severity="warning"}'}

  - name: A pipeline has stopped if no run ends in time, its first included, and only if it expects one
    interval: 1m
    input_series:
      - *up
      - series: 'model_floor_expect_every_seconds{pipeline="a"}'
        values: 600x20
      - series: 'model_floor_expect_every_seconds{pipeline="b"}'
        values: 600x20
      - series: 'model_floor_expect_every_seconds{pipeline="c"}'
        values: 600x20
      - series: 'model_floor_last_run_timestamp_seconds{pipeline="a", verdict="approved"}'
        values: 0x20
      - series: 'model_floor_last_start_timestamp_seconds{pipeline="a"}'
        values: 0+60x20
      - series: 'model_floor_last_start_timestamp_seconds{pipeline="b"}'
        values: 0x20
      - series: 'model_floor_last_run_timestamp_seconds{pipeline="c", verdict="approved"}'
        values: 0+60x20
      - series: 'model_floor_last_run_timestamp_seconds{pipeline="d", verdict="approved"}'
        values: 0x20
    promql_expr_test:
      - expr: count by (alertname, pipeline, severity) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples: []
      - expr: count by (alertname, pipeline, severity) (ALERTS{alertstate="firing"})
        eval_time: 11m
        exp_samples:
          - {value: 1, labels: '{alertname="ModelFloorPipelineStopped", pipeline="a", severity="warning"}'}
          - {value: 1, labels: '{alertname="ModelFloorPipelineStopped", pipeline="b", severity="warning"}'}

  - name: An exporter that stays down
    interval: 1m
    input_series:
      - series: 'up{job="model-floor"}'
        values: 1 0 1 0x5
    promql_expr_test:
      - expr: count by (alertname, pipeline, severity) (ALERTS{alertstate="firing"})
        eval_time: 4m
        exp_samples: []
      - expr: count by (alertname, pipeline, severity) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - {value: 1, labels: '{alertname="ModelFloorExporterDown", severity="critical"}'}

  - name: A textfile that goes stale
    interval: 1m
    input_series:
      - series: 'model_floor_exporter_last_read_timestamp_seconds{job="node"}'
        values: 0+60x5 300x10
    promql_expr_test:
      - expr: count by (alertname, pipeline, severity) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples: []
      - expr: count by (alertname, pipeline, severity) (ALERTS{alertstate="firing"})
        eval_time: 13m
        exp_samples:
          - {value: 1, labels: '{alertname="ModelFloorExporterDown", severity="critical"}'}

  - name: No exporter at all
    interval: 1m
    input_series:
      - series: 'up{job="node"}'
        values: 1x5
    promql_expr_test:
      - expr: count by (alertname, pipeline, severity) (ALERTS{alertstate="firing"})
        eval_time: 2m
        exp_samples:
          - {value: 1, labels: '{alertname="ModelFloorExporterDown", severity="critical"}'}

  - name: A Pushgateway under another job name is enough
    interval: 1m
    input_series:
      - series: 'push_time_seconds{job="model-floor"}'
        values: 0x5
    promql_expr_test:
      - expr: count by (alertname, pipeline, severity) (ALERTS{alertstate="firing"})
        eval_time: 4m
        exp_samples: []

  - name: New damage alerts for a while, and an unreadable file for as long as it lasts
    interval: 1m
    input_series:
      - *up
      - series: 'model_floor_damaged_records_total{pipeline="a"}'
        values: 1x30
      - series: 'model_floor_damaged_records_total{pipeline="b"}'
        values: 0x30
      - series: 'model_floor_unreadable_files{pipeline="c"}'
        values: 1x30
      - series: 'model_floor_exporter_unreadable_state_dirs{job="model-floor"}'
        values: 0x10 1x20
    promql_expr_test:
      - expr: count by (alertname, pipeline, severity) (ALERTS{alertstate="firing"})
        eval_time: 1m
        exp_samples:
          - {value: 1, labels: '{alertname="ModelFloorJournalDamaged", pipeline="a", severity="warning"}'}
          - {value: 1, labels: '{alertname="ModelFloorJournalDamaged", pipeline="c", severity="warning"}'}
      - expr: count by (alertname, pipeline, severity) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {value: 1, labels: '{alertname="ModelFloorJournalDamaged", severity="warning"}'}
          - {value: 1, labels: '{alertname="ModelFloorJournalDamaged", pipeline="c", severity="warning"}'}
