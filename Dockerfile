# The same image as `cargo xtask image` makes without Docker, though not byte for byte.
FROM rust:1.95-bookworm AS build
WORKDIR /berth
COPY . .
RUN target="$(uname -m)-unknown-linux-gnu" \
 && RUSTFLAGS=-Ctarget-feature=+crt-static cargo build --release --locked --target "$target" \
      -p berth-eviction -p berth-job -p berth-quota -p berth-ttl \
 && for name in eviction job quota ttl; do install -D "target/$target/release/berth-$name" "/image/usr/bin/berth-$name"; done \
 && install -D -m 644 LICENSE /image/usr/share/doc/berth/LICENSE

FROM scratch
COPY --from=build /image /
ENV PATH=/usr/bin
USER 65532:65532
