apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [rayjob.yaml, redis.yaml, volume.yaml, network-policy.yaml]
configMapGenerator:
  - name: offbook-settings
    files: [run.yaml]
generatorOptions:
  disableNameSuffixHash: true
