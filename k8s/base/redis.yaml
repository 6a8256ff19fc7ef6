# It has no password until you give it one, and until then neither Redis nor the head starts. See docs/cluster.md.
apiVersion: v1
kind: Secret
metadata:
  name: offbook-redis
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: offbook-redis
spec:
  replicas: 1
  strategy: {type: Recreate}  # two at once would each get half of the calls
  selector:
    matchLabels: &labels {app.kubernetes.io/part-of: offbook, app.kubernetes.io/component: redis}
  template:
    metadata:
      labels: *labels
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        runAsGroup: 999
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: redis
          image: redis:7
          # It holds about a second of experience, and nothing that needs saving. The password stays out of the process list.
          command:
            - bash
            - -c
            - exec redis-server - --save "" --maxmemory 1536mb --maxmemory-policy noeviction <<< "requirepass \"${REDISCLI_AUTH:?}\""
          env:
            - name: REDISCLI_AUTH
              valueFrom:
                secretKeyRef: {name: offbook-redis, key: password}
          ports: [{name: redis, containerPort: 6379}]
          readinessProbe: &probe
            exec: {command: [redis-cli, ping]}
            timeoutSeconds: 5
          livenessProbe: *probe
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: 500m, memory: 2Gi}
            limits: {cpu: "1", memory: 2Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: offbook-redis
spec:
  selector: {app.kubernetes.io/part-of: offbook, app.kubernetes.io/component: redis}
  ports: [{name: redis, port: 6379}]
