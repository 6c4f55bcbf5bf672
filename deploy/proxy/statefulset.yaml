apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: agent
spec:
  template:
    spec:
      initContainers:
        # Sidecars stop in reverse order, so the server outlasts the proxy's last reports.
        - name: tasklease
        - name: proxy
          image: tasklease
          restartPolicy: Always
          # The worker has already drained when this container is stopped.
          args: [proxy, --listen=127.0.0.1:7430, --drain=5s, --json]
          env:
            - name: TASKLEASE_ADDR
              value: 127.0.0.1:7420
            - name: TASKLEASE_TOKEN_FILE
              value: /etc/tasklease/tokens/worker.token
          envFrom:
            - secretRef: { name: provider-keys }
          resources:
            requests: { cpu: 50m, memory: 32Mi }
            limits: { memory: 512Mi }
          securityContext:
            runAsUser: 65532
            runAsGroup: 65532
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: worker-token, mountPath: /etc/tasklease/tokens, readOnly: true }
      containers:
        # The agent uses its lease token, TASKLEASE_TOKEN, as its API key; see docs/proxy.md.
        - name: worker
          env:
            - name: ANTHROPIC_BASE_URL
              value: http://127.0.0.1:7430
            - name: OPENAI_BASE_URL
              value: http://127.0.0.1:7430/v1
