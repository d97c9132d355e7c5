FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path . --root /usr/local

FROM debian:bookworm-slim
RUN apt-get update \
 && apt-get install --yes --no-install-recommends ca-certificates \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --system --uid 10001 --create-home --home-dir /var/lib/unstale unstale
COPY --from=build /usr/local/bin/unstale /usr/local/bin/
COPY docker/healthy docker/member docker/form-cluster /usr/local/bin/
USER 10001
WORKDIR /var/lib/unstale
EXPOSE 6379 9464 26379
ENTRYPOINT ["unstale"]
CMD ["run", "-c", "/etc/unstale/unstale.toml"]
