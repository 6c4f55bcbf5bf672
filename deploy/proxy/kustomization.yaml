# The pod of ../sidecar, with a metering proxy that holds the provider keys. The worker's container
# has none. It also needs the Secret provider-keys; see docs/deployment.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../sidecar
patches:
  - path: statefulset.yaml
images:
  - { name: tasklease, newTag: 0.1.0 }
