# The image holds the binary, the libraries that it loads, and nothing else. Build from the repository's top.
#
#   --target compiled (the default)  compiles inside Docker
#   --target prebuilt                takes `make image-root`'s binary, and pulls nothing

FROM scratch AS empty
ENV PATH=/bin \
    STRATALOG_DATA_DIR=/data \
    STRATALOG_LISTEN=0.0.0.0:7420 \
    STRATALOG_HTTP_LISTEN=0.0.0.0:7421 \
    STRATALOG_PEER_LISTEN=0.0.0.0:7422
USER 65532:65532
EXPOSE 7420 7421 7422
HEALTHCHECK --interval=5s --timeout=5s --start-period=60s CMD ["stratalog", "cluster", "health", "--timeout", "3s"]
ENTRYPOINT ["stratalog"]
CMD ["serve"]

FROM empty AS prebuilt
COPY target/image/root /
COPY --chown=65532:65532 target/image/data /data
COPY --chown=65532:65532 target/image/secrets /secrets

FROM rust:1.100-bookworm AS build
WORKDIR /src
COPY . .
RUN make image-root

FROM empty AS compiled
COPY --from=build /src/target/image/root /
COPY --from=build --chown=65532:65532 /src/target/image/data /data
COPY --from=build --chown=65532:65532 /src/target/image/secrets /secrets
