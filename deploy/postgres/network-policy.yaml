apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: tasklease
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: tasklease
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector:
            matchLabels:
              tasklease-client: "true"
      ports: [{ port: 7420 }]
    - from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: monitoring
      ports: [{ port: 7421 }]
  egress:
    - ports:
        - { port: 53, protocol: UDP }
        - { port: 53, protocol: TCP }
        - { port: 5432 } # Postgres
        - { port: 4317 } # OTLP
