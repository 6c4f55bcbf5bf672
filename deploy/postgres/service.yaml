apiVersion: v1
kind: Service
metadata:
  name: tasklease
spec:
  selector:
    app.kubernetes.io/name: tasklease
  ports:
    - { name: api, port: 7420, targetPort: grpc, appProtocol: https }
