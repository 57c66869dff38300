# The image for the operator and for the credentials addon's injector: docker build -t REGISTRY/settle:0.1.0 .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --profile dist --locked --package kube-settle

# This is the version of Helm that Settle itself would download.
RUN architecture=$(dpkg --print-architecture) && \
    case $architecture in \
      amd64) sha256=a7f81ce08007091b86d8bd696eb4d86b8d0f2e1b9f6c714be62f82f96a594496 ;; \
      arm64) sha256=440cf7add0aee27ebc93fada965523c1dc2e0ab340d4348da2215737fc0d76ad ;; \
    esac && \
    curl --fail --silent --show-error --output helm.tar.gz "https://get.helm.sh/helm-v3.19.0-linux-$architecture.tar.gz" && \
    echo "$sha256  helm.tar.gz" | sha256sum --check && \
    tar --extract --file helm.tar.gz --strip-components 1 "linux-$architecture/helm"

FROM debian:bookworm-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates git && rm -rf /var/lib/apt/lists/*
COPY --from=build /source/target/dist/settle /source/helm /usr/local/bin/
USER 65532
ENTRYPOINT ["settle"]
