# The plugin, the nodekit command, and the tools that format, check and grow a volume.
#
#   target=$(rustc --print host-tuple)
#   RUSTFLAGS='-C target-feature=+crt-static' cargo build --release --workspace --bins --target "$target"
#   docker build --tag nodekit-csi:local --file examples/csi-plugin/Dockerfile "target/$target/release"
FROM debian:12-slim
RUN apt-get update \
 && apt-get install --yes --no-install-recommends btrfs-progs e2fsprogs util-linux xfsprogs \
 && rm -rf /var/lib/apt/lists/*
COPY nodekit-csi nodekit /usr/local/bin/
ENTRYPOINT ["/usr/local/bin/nodekit-csi"]
