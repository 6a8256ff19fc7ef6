# Actors prefer spot nodes. The head, the submitter, Redis and the learner are kept off them.
# The labels are those of GKE, EKS, Karpenter and AKS.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: RayJob}
    patch: |
      - op: add
        path: /spec/rayClusterSpec/headGroupSpec/template/spec/affinity
        value:
          nodeAffinity:
            requiredDuringSchedulingIgnoredDuringExecution:
              nodeSelectorTerms:
                - matchExpressions:
                    - {key: cloud.google.com/gke-spot, operator: NotIn, values: ["true"]}
                    - {key: eks.amazonaws.com/capacityType, operator: NotIn, values: [SPOT]}
                    - {key: karpenter.sh/capacity-type, operator: NotIn, values: [spot]}
                    - {key: kubernetes.azure.com/scalesetpriority, operator: NotIn, values: [spot]}
      - op: copy
        from: /spec/rayClusterSpec/headGroupSpec/template/spec/affinity
        path: /spec/submitterPodTemplate/spec/affinity
      - op: copy
        from: /spec/rayClusterSpec/headGroupSpec/template/spec/affinity
        path: /spec/rayClusterSpec/workerGroupSpecs/0/template/spec/affinity
      - {op: test, path: /spec/rayClusterSpec/workerGroupSpecs/1/groupName, value: actors}
      - op: add
        path: /spec/rayClusterSpec/workerGroupSpecs/1/template/spec/tolerations
        value:
          - {key: cloud.google.com/gke-spot, operator: Exists}
          - {key: kubernetes.azure.com/scalesetpriority, operator: Exists}
      - op: add
        path: /spec/rayClusterSpec/workerGroupSpecs/1/template/spec/affinity
        value:
          nodeAffinity:
            preferredDuringSchedulingIgnoredDuringExecution:
              - {weight: 100, preference: {matchExpressions: [{key: cloud.google.com/gke-spot, operator: In, values: ["true"]}]}}
              - {weight: 100, preference: {matchExpressions: [{key: eks.amazonaws.com/capacityType, operator: In, values: [SPOT]}]}}
              - {weight: 100, preference: {matchExpressions: [{key: karpenter.sh/capacity-type, operator: In, values: [spot]}]}}
              - {weight: 100, preference: {matchExpressions: [{key: kubernetes.azure.com/scalesetpriority, operator: In, values: [spot]}]}}
replacements:
  - source: {kind: RayJob, fieldPath: spec.rayClusterSpec.headGroupSpec.template.spec.affinity}
    targets:
      - select: {kind: Deployment, name: offbook-redis}
        fieldPaths: [spec.template.spec.affinity]
        options: {create: true}
