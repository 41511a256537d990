# The plugin and rclone.
#
#   target=$(rustc --print host-tuple)
#   RUSTFLAGS='-C target-feature=+crt-static' cargo build --release -p nodekit-rclone --target "$target"
#   docker build --tag nodekit-rclone:local --file examples/rclone-plugin/Dockerfile "target/$target/release"
FROM debian:12-slim
RUN apt-get update \
 && apt-get install --yes --no-install-recommends ca-certificates fuse3 rclone \
 && rm -rf /var/lib/apt/lists/*
COPY nodekit-rclone /usr/local/bin/
ENTRYPOINT ["/usr/local/bin/nodekit-rclone"]
