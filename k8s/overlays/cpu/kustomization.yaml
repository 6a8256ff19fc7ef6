apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../base]
images:
  - {name: offbook, newName: registry.example.com/offbook, newTag: cpu}
