apiVersion: batch/v1
kind: CronJob
metadata:
  name: model-floor-blog
spec:
  schedule: "0 6 * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 0
      activeDeadlineSeconds: 7200
      template:
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          # A Service named model-floor-* would otherwise add MODEL_FLOOR_* variables.
          enableServiceLinks: false
          # On the exporter's node, where the volume is and where it can see this run's lock.
          affinity:
            podAffinity:
              requiredDuringSchedulingIgnoredDuringExecution:
                - topologyKey: kubernetes.io/hostname
                  labelSelector:
                    matchLabels: {app.kubernetes.io/name: model-floor-exporter}
          securityContext:
            runAsNonRoot: true
            runAsUser: 10001
            fsGroup: 10001
            fsGroupChangePolicy: OnRootMismatch
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: pipeline
              image: model-floor
              args:
                [run, --pipeline, blog, --floor, claude-opus-5, --artifact, "drafts/*.md", --,
                 claude, -p, "Write today's post in drafts/.", --model, claude-opus-5, --permission-mode, acceptEdits]
              env:
                - {name: MODEL_FLOOR_EXPECT_EVERY, value: 26h}
                - name: ANTHROPIC_API_KEY
                  valueFrom:
                    secretKeyRef: {name: anthropic, key: api-key}
              resources:
                requests: {cpu: 250m, memory: 512Mi}
                limits: {memory: 4Gi}
              securityContext:
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
              volumeMounts:
                - {name: data, subPath: state, mountPath: /var/lib/model-floor}
                - {name: data, subPath: work/blog, mountPath: /work}
          volumes:
            - name: data
              persistentVolumeClaim: {claimName: model-floor}
