apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: offbook-runs
spec:
  accessModes: [ReadWriteOnce]  # only the head mounts it
  resources:
    requests: {storage: 20Gi}
