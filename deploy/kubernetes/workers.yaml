# Workers keep nothing on disk. More replicas than partitions wait as spares.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: liftstream-worker
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: liftstream, app.kubernetes.io/component: worker}
  template:
    metadata:
      labels: {app.kubernetes.io/name: liftstream, app.kubernetes.io/component: worker}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9464"}
    spec:
      terminationGracePeriodSeconds: 60
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: worker
          image: liftstream
          args: [run, --config, /etc/liftstream/liftstream.toml, --no-refine]
          envFrom:
            - configMapRef: {name: liftstream-environment}
            - secretRef: {name: liftstream}
          ports:
            - {name: metrics, containerPort: 9464}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            failureThreshold: 30
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 10
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/liftstream, readOnly: true}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - {name: config, configMap: {name: liftstream-config}}
        - {name: scratch, emptyDir: {}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: liftstream-worker
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: liftstream, app.kubernetes.io/component: worker}
