# Reads every partition's experience from Kafka, and publishes a bundle there if it passes the gate.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: liftstream-refinement
spec:
  schedule: "17 */6 * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 1
      activeDeadlineSeconds: 5400
      template:
        metadata:
          labels: {app.kubernetes.io/name: liftstream, app.kubernetes.io/component: refinement}
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          securityContext:
            runAsNonRoot: true
            runAsUser: 10001
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: refinement
              image: liftstream
              args: [refine, --config, /etc/liftstream/liftstream.toml]
              envFrom:
                - configMapRef: {name: liftstream-environment}
                - secretRef: {name: liftstream}
              resources:
                requests: {cpu: "2", memory: 4Gi}
                limits: {memory: 8Gi} # with the CUDA image, add nvidia.com/gpu: 1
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
