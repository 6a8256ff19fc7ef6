# The learner gets a GPU, and waits for its node if that comes after the job. Actors stay on CPUs.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../base]
images:
  - {name: offbook, newName: registry.example.com/offbook, newTag: gpu}
patches:
  - target: {kind: RayJob}
    patch: |
      - {op: replace, path: /spec/entrypoint, value: offbook train /mnt/settings/run.yaml device=cuda --out /mnt/runs/selfplay --resume}
      - {op: test, path: /spec/rayClusterSpec/workerGroupSpecs/0/groupName, value: learner}
      - {op: add, path: /spec/rayClusterSpec/workerGroupSpecs/0/template/spec/containers/0/resources/limits/nvidia.com~1gpu, value: 1}
      - op: add
        path: /spec/rayClusterSpec/workerGroupSpecs/0/template/spec/tolerations
        value: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
