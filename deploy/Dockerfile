# From the repository's root:
#   docker build -f deploy/Dockerfile -t tasklease:0.1.0 .
#   docker build -f deploy/Dockerfile -t tasklease-worker:0.1.0 --target worker .

FROM rust:1.100-slim-trixie AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo build --release --locked --bin tasklease \
    && install -D target/release/tasklease /out/tasklease \
    && mkdir /out/data

# A base for an agent's image. It has a shell, and a different user from the server's.
FROM debian:trixie-slim AS worker
# The worker's metering proxy verifies the providers' certificates.
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/*
RUN useradd --uid 10001 --create-home --home-dir /work agent
COPY --from=build /out/tasklease /usr/local/bin/tasklease
USER 10001:10001
WORKDIR /work
ENTRYPOINT ["tasklease"]

FROM gcr.io/distroless/cc-debian13:nonroot AS server
COPY --from=build /out/tasklease /usr/local/bin/tasklease
COPY --from=build --chown=65532:65532 /out/data /var/lib/tasklease
ENV TASKLEASE_DATA_DIR=/var/lib/tasklease
USER 65532:65532
EXPOSE 7420 7421
ENTRYPOINT ["tasklease"]
CMD ["serve"]
