# Three replicas on a Postgres database that you provide. It needs the Secrets tasklease-root,
# tasklease-db, tasklease-tls, tasklease-worker and tasklease-gateway; see docs/deployment.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - deployment.yaml
  - service.yaml
  - disruption-budget.yaml
  - network-policy.yaml
configMapGenerator:
  - name: tasklease-config
    files: [tasklease.toml]
images:
  - { name: tasklease, newTag: 0.1.0 }
