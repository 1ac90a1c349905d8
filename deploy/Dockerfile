# From the top of the repository:
#   docker build -f deploy/Dockerfile -t zabra:0.2.0-dev .
#   docker run -p 127.0.0.1:2181:2181 -v zabra:/var/lib/zabra zabra:0.2.0-dev
# That is one server. ZABRA_* variables, or a zoo.cfg named by ZABRA_CONFIG, make it one of several.

FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY Cargo.toml Cargo.lock build.rs ./
COPY proto proto
COPY src src
RUN cargo build --release --locked --bin zabra

FROM debian:bookworm-slim
RUN useradd --uid 2181 --user-group --no-create-home zabra \
    && install -d -o zabra -g zabra -m 700 /var/lib/zabra
COPY --from=build /source/target/release/zabra /usr/local/bin/
USER 2181:2181
ENV ZABRA_DATA_DIR=/var/lib/zabra ZABRA_CLIENT_PORT_ADDRESS=0.0.0.0
VOLUME /var/lib/zabra
EXPOSE 2181 2888
ENTRYPOINT ["zabra"]
CMD ["serve"]
