# Each alert has a section in docs/runbook.md.
#
# An event's alert reads the time of the last such event, and fires for 15 minutes from when Prometheus first sees a new
# one. A counter would miss a pipeline's first event (no rise from nothing to 1) and a second fresh runner's (1, then 1).
# The `at` label makes each event an alert of its own. Events over a day old are history, and stay quiet.
groups:
  - name: model-floor-events
    rules:
      - alert: ModelFloorFallback
        expr: |
          model_floor_last_switch_timestamp_seconds{source="auto"} > time() - 86400
          unless model_floor_last_switch_timestamp_seconds
            == last_over_time(model_floor_last_switch_timestamp_seconds[1d] offset 15m)
        labels:
          severity: '{{ if eq $labels.floor "below" }}critical{{ else }}warning{{ end }}'
          at: "{{ $value | humanizeTimestamp }}"
        annotations:
          summary: "{{ $labels.pipeline }} fell back to another model (floor: {{ $labels.floor }})"
          description: >-
            The client changed model after a refusal, an overload or a missing model.
            Start with `model-floor show --last --pipeline {{ $labels.pipeline }}`.
          runbook: docs/runbook.md#modelfloorfallback

      - alert: ModelFloorResumeSwitch
        expr: |
          model_floor_last_switch_timestamp_seconds{source="resume", floor="below"} > time() - 86400
          unless model_floor_last_switch_timestamp_seconds
            == last_over_time(model_floor_last_switch_timestamp_seconds[1d] offset 15m)
        labels:
          severity: critical
          at: "{{ $value | humanizeTimestamp }}"
        annotations:
          summary: "{{ $labels.pipeline }} resumed a session on a model below its floor"
          description: >-
            Pass --model when resuming, or start a new session.
            Start with `model-floor show --last --pipeline {{ $labels.pipeline }}`.
          runbook: docs/runbook.md#modelfloorresumeswitch

      - alert: ModelFloorSilentSwitch
        expr: |
          model_floor_last_switch_timestamp_seconds{source="silent"} > time() - 86400
          unless model_floor_last_switch_timestamp_seconds
            == last_over_time(model_floor_last_switch_timestamp_seconds[1d] offset 15m)
        labels:
          severity: '{{ if eq $labels.floor "below" }}critical{{ else }}warning{{ end }}'
          at: "{{ $value | humanizeTimestamp }}"
        annotations:
          summary: "{{ $labels.pipeline }} was answered by a model it didn't ask for (floor: {{ $labels.floor }})"
          description: >-
            Nothing recorded a cause. Check the gateway's routing and --fallback-model.
            Start with `model-floor show --last --pipeline {{ $labels.pipeline }}`.
          runbook: docs/runbook.md#modelfloorsilentswitch

      - alert: ModelFloorRequestedSwitch
        expr: |
          model_floor_last_switch_timestamp_seconds{source!~"auto|resume|silent", floor="below"} > time() - 86400
          unless model_floor_last_switch_timestamp_seconds
            == last_over_time(model_floor_last_switch_timestamp_seconds[1d] offset 15m)
        labels:
          severity: critical
          at: "{{ $value | humanizeTimestamp }}"
        annotations:
          summary: "{{ $labels.pipeline }} was switched below its floor ({{ $labels.source }})"
          description: >-
            A requested switch went through. Check that the policy's mode is enforce.
            Start with `model-floor show --last --pipeline {{ $labels.pipeline }}`.
          runbook: docs/runbook.md#modelfloorrequestedswitch

      - alert: ModelFloorRunBelowFloor
        expr: |
          model_floor_last_run_timestamp_seconds{verdict="below_floor"} > time() - 86400
          unless model_floor_last_run_timestamp_seconds
            == last_over_time(model_floor_last_run_timestamp_seconds[1d] offset 15m)
        labels:
          severity: critical
          at: "{{ $value | humanizeTimestamp }}"
        annotations:
          summary: "A run of {{ $labels.pipeline }} went below its floor"
          description: >-
            Hold its artifacts until `model-floor verify` passes.
            Start with `model-floor show --last --pipeline {{ $labels.pipeline }}`.
          runbook: docs/runbook.md#modelfloorrunbelowfloor

      - alert: ModelFloorRunNotApproved
        expr: |
          model_floor_last_run_timestamp_seconds{verdict=~"unverified|failed"} > time() - 86400
          unless model_floor_last_run_timestamp_seconds
            == last_over_time(model_floor_last_run_timestamp_seconds[1d] offset 15m)
        labels:
          severity: warning
          at: "{{ $value | humanizeTimestamp }}"
        annotations:
          summary: "A run of {{ $labels.pipeline }} ended {{ $labels.verdict }}"
          description: >-
            Its work is not approved. Put the cause right and run it again.
            Start with `model-floor show --last --pipeline {{ $labels.pipeline }}`.
          runbook: docs/runbook.md#modelfloorrunnotapproved

      - alert: ModelFloorSwitchRefused
        expr: |
          model_floor_last_denial_timestamp_seconds{event="PreModelSwitch"} > time() - 86400
          unless model_floor_last_denial_timestamp_seconds
            == last_over_time(model_floor_last_denial_timestamp_seconds[1d] offset 15m)
        labels:
          severity: warning
          at: "{{ $value | humanizeTimestamp }}"
        annotations:
          summary: "A switch was refused in {{ $labels.pipeline }}"
          description: >-
            The model did not change. Find out what asked for the switch.
            Start with `model-floor show --last --pipeline {{ $labels.pipeline }}`.
          runbook: docs/runbook.md#modelfloorswitchrefused

      - alert: ModelFloorGuardError
        expr: |
          model_floor_last_error_timestamp_seconds > time() - 86400
          unless model_floor_last_error_timestamp_seconds
            == last_over_time(model_floor_last_error_timestamp_seconds[1d] offset 15m)
        labels:
          severity: warning
          at: "{{ $value | humanizeTimestamp }}"
        annotations:
          summary: "The guard failed in {{ $labels.pipeline }} ({{ $labels.component }})"
          description: >-
            Look for a full disk, a broken policy file or a moved Python.
            Start with `model-floor show --last --pipeline {{ $labels.pipeline }}`.
          runbook: docs/runbook.md#modelfloorguarderror

  - name: model-floor-health
    rules:
      # A Pushgateway keeps a sum long after its day, hence the `and`.
      - alert: ModelFloorCacheSpend
        expr: |
          sum by (pipeline) (
            max by (pipeline, source) (
              model_floor_day_cache_write_usd and model_floor_last_cache_write_timestamp_seconds > time() - 86400
            )
          ) > 5
        labels:
          severity: warning
        annotations:
          summary: 'Switches in {{ $labels.pipeline }} cost about {{ printf "%.2f" $value }} USD in a day'
          description: Each switch writes the prompt cache again. Look for a model that keeps changing.
          runbook: docs/runbook.md#modelfloorcachespend

      # The start stands in for a pipeline whose first run never ended.
      - alert: ModelFloorPipelineStopped
        expr: |
          time() - (
            max by (pipeline) (model_floor_last_run_timestamp_seconds)
            or max by (pipeline) (model_floor_last_start_timestamp_seconds)
          ) > max by (pipeline) (model_floor_expect_every_seconds)
        labels:
          severity: warning
        annotations:
          summary: "No run of {{ $labels.pipeline }} has ended for {{ $value | humanizeDuration }}"
          description: Check its scheduler, and look for a run that hangs.
          runbook: docs/runbook.md#modelfloorpipelinestopped

      # A target that doesn't answer, a textfile that went stale, or neither a target nor a textfile.
      - alert: ModelFloorExporterDown
        expr: |
          up{job=~"model-floor(-push)?"} == 0
          or time() - model_floor_exporter_last_read_timestamp_seconds > 300
          or absent(up{job=~"model-floor(-push)?"})
            and absent(model_floor_exporter_last_read_timestamp_seconds)
            and on () absent(push_time_seconds{job="model-floor"})
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: model-floor's metrics are not arriving
          description: Runs are still guarded, but no fallback will be reported until the exporter is back.
          runbook: docs/runbook.md#modelfloorexporterdown

      - alert: ModelFloorJournalDamaged
        expr: |
          model_floor_unreadable_files > 0
          or model_floor_exporter_unreadable_state_dirs > 0
          or model_floor_damaged_records_total > 0
            unless model_floor_damaged_records_total == last_over_time(model_floor_damaged_records_total[1d] offset 15m)
        labels:
          severity: warning
        annotations:
          summary: "Part of the journal{{ with $labels.pipeline }} of {{ . }}{{ end }} can't be read"
          description: Events may be missing from the metrics. The exporter's log names the folder.
          runbook: docs/runbook.md#modelfloorjournaldamaged
