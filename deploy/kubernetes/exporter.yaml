apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: model-floor
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 2Gi}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: model-floor-exporter
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: model-floor-exporter}
  template:
    metadata:
      labels: {app.kubernetes.io/name: model-floor-exporter}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10002
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: exporter
          image: model-floor
          args: [exporter, --listen, "0.0.0.0:9793", --cache-dir, /var/cache/model-floor]
          ports:
            - {name: metrics, containerPort: 9793}
          readinessProbe:
            httpGet: {path: /healthz, port: metrics}
          resources:
            requests: {cpu: 10m, memory: 64Mi}
            limits: {memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
          # Only these parts of the state folder, so withheld output is out of its reach.
          volumeMounts:
            - {name: data, subPath: state/journal, mountPath: /var/lib/model-floor/journal, readOnly: true}
            - {name: data, subPath: state/locks, mountPath: /var/lib/model-floor/locks, readOnly: true}
            - {name: data, subPath: cache, mountPath: /var/cache/model-floor}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: model-floor}
---
apiVersion: v1
kind: Service
metadata:
  name: model-floor-exporter
spec:
  selector: {app.kubernetes.io/name: model-floor-exporter}
  ports:
    - {name: metrics, port: 9793, targetPort: metrics}
