apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: offbook
spec:
  # It starts the run, or continues it: so does each retry, on a new cluster with the same volume and Redis.
  entrypoint: offbook train /mnt/settings/run.yaml --out /mnt/runs/selfplay --resume
  backoffLimit: 10
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 60
  submitterPodTemplate:
    metadata:
      labels: &labels {app.kubernetes.io/part-of: offbook, app.kubernetes.io/component: ray}
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext: &pod
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: submitter
          image: offbook
          securityContext: &container
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {cpu: "1", memory: 1Gi}
  rayClusterSpec:
    rayVersion: 2.61.0
    authOptions: {mode: token}
    enableInTreeAutoscaling: true
    autoscalerOptions:
      idleTimeoutSeconds: 120
      securityContext: *container
      resources:
        requests: {cpu: 250m, memory: 512Mi}
        limits: {cpu: 500m, memory: 512Mi}
    headGroupSpec:
      rayStartParams: {num-cpus: "0"}  # it has the driver and the dashboard, and no actors
      template:
        metadata:
          labels: *labels
        spec:
          securityContext: *pod
          containers:
            - name: head
              image: offbook
              securityContext: *container
              env:
                - name: OFFBOOK_REDIS_PASSWORD
                  valueFrom:
                    secretKeyRef: {name: offbook-redis, key: password}
                - {name: RAY_USAGE_STATS_ENABLED, value: "0"}
                - {name: RAY_USAGE_STATS_REPORT_URL, value: "http://127.0.0.1:9/"}
                - {name: RAY_GRAFANA_DEFAULT_DASHBOARD_UID, value: offbook}
              resources:
                requests: {cpu: "2", memory: 8Gi}
                limits: {cpu: "2", memory: 8Gi}
              volumeMounts:
                - {name: runs, mountPath: /mnt/runs}
                - {name: settings, mountPath: /mnt/settings, readOnly: true}
          volumes:
            - name: runs
              persistentVolumeClaim: {claimName: offbook-runs}
            - name: settings
              configMap: {name: offbook-settings}
    workerGroupSpecs:
      - groupName: learner
        replicas: 1
        minReplicas: 1
        maxReplicas: 1
        rayStartParams:
          num-cpus: "0"  # its cores are the learner's alone
          resources: '"{\"learner\": 1}"'
        template:
          metadata:
            labels: *labels
          spec:
            automountServiceAccountToken: false
            securityContext: *pod
            containers:
              - name: learner
                image: offbook
                securityContext: *container
                resources:
                  requests: {cpu: "4", memory: 12Gi}
                  limits: {cpu: "4", memory: 12Gi}
      - groupName: actors
        replicas: 0
        minReplicas: 0
        maxReplicas: 64
        rayStartParams: {}
        template:
          metadata:
            labels: *labels
          spec:
            automountServiceAccountToken: false
            securityContext: *pod
            containers:
              - name: actors
                image: offbook
                securityContext: *container
                resources:  # four actors
                  requests: {cpu: "4", memory: 6Gi}
                  limits: {cpu: "4", memory: 6Gi}
