apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tasklease
spec:
  maxUnavailable: 1
  # While the database is down no replica is ready, and that must not block draining its node.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: tasklease
