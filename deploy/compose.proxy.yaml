# Adds a metering proxy that holds the provider keys to compose.yaml. The worker's container has none.
services:
  proxy:
    image: tasklease:0.1.0
    pull_policy: never
    # The traffic stays on this project's own network.
    command: [proxy, --listen=0.0.0.0:7430, --plaintext]
    environment:
      TASKLEASE_ADDR: tasklease:7420
      TASKLEASE_TOKEN_FILE: /etc/tasklease/tokens/worker.token
    # ANTHROPIC_API_KEY, OPENAI_API_KEY or both.
    env_file: ./secrets/providers.env
    secrets:
      - { source: worker-token, target: /etc/tasklease/tokens/worker.token }
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped
    stop_grace_period: 40s
    depends_on:
      tasklease: { condition: service_healthy }

  worker:
    # The agent uses its lease token, TASKLEASE_TOKEN, as its API key; see docs/proxy.md.
    environment:
      ANTHROPIC_BASE_URL: http://proxy:7430
      OPENAI_BASE_URL: http://proxy:7430/v1
    depends_on:
      proxy: { condition: service_started }
