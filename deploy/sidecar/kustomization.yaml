# One pod: tasklease on SQLite as a native sidecar, and a worker beside it.
# It needs the Secrets tasklease-root and tasklease-worker; see docs/deployment.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - statefulset.yaml
configMapGenerator:
  - name: tasklease-config
    files: [tasklease.toml]
images:
  - { name: tasklease, newTag: 0.1.0 }
  - { name: tasklease-worker, newTag: 0.1.0 }
