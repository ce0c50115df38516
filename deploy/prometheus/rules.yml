# Each alert links to its section of the runbook, which Prometheus serves with --web.user-assets=deploy/prometheus/pages.
# The external label `runbook_url` names another address.
#
# An event's alert reads the time of the last such event, and fires for 15 minutes from when Prometheus first sees a new
# one. A counter would miss a pipeline's first event (no rise from nothing to 1) and a second fresh runner's (1, then 1).
# The `at` label makes each event an alert of its own. Events over a day old are history, and stay quiet.
#
# A switch is a warning, since its run may yet recover. How the run ends decides whether it pages.
groups:
  - name: model-floor-events
    rules:
      - alert: ModelFloorFallback
        expr: |
          model_floor_last_switch_timestamp_seconds{source="auto"} > time() - 86400
          unless model_floor_last_switch_timestamp_seconds
            == last_over_time(model_floor_last_switch_timestamp_seconds[1d] offset 15m)
        labels:
          severity: warning
          at: "{{ $value | humanizeTimestamp }}"
        annotations:
          summary: "{{ $labels.pipeline }} fell back to another model (floor: {{ $labels.floor }})"
          # The run is looked up here and not joined in `expr`, so that a missing one can't silence an alert.
          description: &find-the-run >-
            {{ range printf "max by (run_id) (model_floor_cause_timestamp_seconds{pipeline=%q} == %v)"
            $labels.pipeline $value | query -}}
            Start with `model-floor show --run {{ .Labels.run_id }}`.
            {{- else -}}
            Look near {{ $value | humanizeTimestamp }} in `model-floor runs --pipeline {{ $labels.pipeline }}`.
            {{- end }}
          runbook: '{{ or $externalLabels.runbook_url (print $externalURL "/user/runbook.html") }}#modelfloorfallback'

      - alert: ModelFloorResumeSwitch
        expr: |
          model_floor_last_switch_timestamp_seconds{source="resume", floor="below"} > time() - 86400
          unless model_floor_last_switch_timestamp_seconds
            == last_over_time(model_floor_last_switch_timestamp_seconds[1d] offset 15m)
        labels:
          severity: warning
          at: "{{ $value | humanizeTimestamp }}"
        annotations:
          summary: "{{ $labels.pipeline }} resumed a session on a model below its floor"
          description: *find-the-run
          runbook: '{{ or $externalLabels.runbook_url (print $externalURL "/user/runbook.html") }}#modelfloorresumeswitch'

      - alert: ModelFloorSilentSwitch
        expr: |
          model_floor_last_switch_timestamp_seconds{source="silent"} > time() - 86400
          unless model_floor_last_switch_timestamp_seconds
            == last_over_time(model_floor_last_switch_timestamp_seconds[1d] offset 15m)
        labels:
          severity: warning
          at: "{{ $value | humanizeTimestamp }}"
        annotations:
          summary: "{{ $labels.pipeline }} was answered by a model it didn't ask for (floor: {{ $labels.floor }})"
          description: *find-the-run
          runbook: '{{ or $externalLabels.runbook_url (print $externalURL "/user/runbook.html") }}#modelfloorsilentswitch'

      - alert: ModelFloorRequestedSwitch
        expr: |
          model_floor_last_switch_timestamp_seconds{source!~"auto|resume|silent", floor="below"} > time() - 86400
          unless model_floor_last_switch_timestamp_seconds
            == last_over_time(model_floor_last_switch_timestamp_seconds[1d] offset 15m)
        labels:
          severity: warning
          at: "{{ $value | humanizeTimestamp }}"
        annotations:
          summary: "{{ $labels.pipeline }} was switched below its floor ({{ $labels.source }})"
          description: *find-the-run
          runbook: '{{ or $externalLabels.runbook_url (print $externalURL "/user/runbook.html") }}#modelfloorrequestedswitch'

      - alert: ModelFloorRunBelowFloor
        expr: |
          model_floor_last_run_timestamp_seconds{verdict="below_floor"} > time() - 86400
          unless model_floor_last_run_timestamp_seconds
            == last_over_time(model_floor_last_run_timestamp_seconds[1d] offset 15m)
        labels:
          severity: critical
          at: "{{ $value | humanizeTimestamp }}"
        annotations:
          summary: "A run of {{ $labels.pipeline }} ended below its floor. Hold its artifacts"
          description: *find-the-run
          runbook: '{{ or $externalLabels.runbook_url (print $externalURL "/user/runbook.html") }}#modelfloorrunbelowfloor'

      - alert: ModelFloorRunDied
        expr: |
          model_floor_last_death_timestamp_seconds > time() - 86400
          unless model_floor_last_death_timestamp_seconds
            == last_over_time(model_floor_last_death_timestamp_seconds[1d] offset 15m)
        labels:
          severity: critical
          at: "{{ $value | humanizeTimestamp }}"
        annotations:
          summary: "A run of {{ $labels.pipeline }} died after a {{ $labels.after }}, before it had recovered"
          description: *find-the-run
          runbook: '{{ or $externalLabels.runbook_url (print $externalURL "/user/runbook.html") }}#modelfloorrundied'

      # Only a runner that has seen such a switch pushes its group, so a healthy one can't hide this.
      - alert: ModelFloorRunnerLost
        expr: |
          model_floor_open_switch_timestamp_seconds{floor="below"}
          and on (pipeline, source, floor) (time() - push_time_seconds{job="model-floor"} > 300 <= 1200)
        labels:
          severity: critical
          at: "{{ $value | humanizeTimestamp }}"
        annotations:
          summary: "A runner of {{ $labels.pipeline }} stopped pushing after its run went below the floor"
          description: *find-the-run
          runbook: '{{ or $externalLabels.runbook_url (print $externalURL "/user/runbook.html") }}#modelfloorrunnerlost'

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
          description: *find-the-run
          runbook: '{{ or $externalLabels.runbook_url (print $externalURL "/user/runbook.html") }}#modelfloorrunnotapproved'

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
          description: *find-the-run
          runbook: '{{ or $externalLabels.runbook_url (print $externalURL "/user/runbook.html") }}#modelfloorswitchrefused'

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
          description: *find-the-run
          runbook: '{{ or $externalLabels.runbook_url (print $externalURL "/user/runbook.html") }}#modelfloorguarderror'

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
          runbook: '{{ or $externalLabels.runbook_url (print $externalURL "/user/runbook.html") }}#modelfloorcachespend'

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
          runbook: '{{ or $externalLabels.runbook_url (print $externalURL "/user/runbook.html") }}#modelfloorpipelinestopped'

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
          runbook: '{{ or $externalLabels.runbook_url (print $externalURL "/user/runbook.html") }}#modelfloorexporterdown'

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
          runbook: '{{ or $externalLabels.runbook_url (print $externalURL "/user/runbook.html") }}#modelfloorjournaldamaged'
