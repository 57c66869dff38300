# The image for the operator and for the credentials addon's injector: docker build -t REGISTRY/settle:0.1.0 .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --package kube-settle

FROM debian:bookworm-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates && rm -rf /var/lib/apt/lists/*
COPY --from=build /source/target/release/settle /usr/local/bin/
USER 65532
ENTRYPOINT ["settle"]
