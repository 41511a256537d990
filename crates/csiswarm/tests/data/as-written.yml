# Anchors, merges, variables and both forms of mount, among keys that do not concern volumes.
version: "3.12"

x-shared: &shared
  access_mode:
    scope: multi
    sharing: all
    mount_volume: {}
x-nfs: &nfs
  driver: ${DRIVER:-nfs}
  labels: [tier=data, backup]
x-mount: &mount
  type: cluster
  target: /data

services:
  app:
    image: example:1
    command: [
      "serve",
    ]
    entrypoint: "sh -c
    true"
    environment:
      PRICE: $$5
    volumes:
      - /var/log:/logs:ro
      - cache:/cache
      - {type: tmpfs, target: /tmp}
      - <<: *mount
        source: media
      - <<: *mount
        source: ${SOURCE-db}
        target: /db
        read_only: ${READ_ONLY:-true}

volumes:
  cache:
  media:
    <<: *nfs
    x-cluster-spec:
      <<: [*shared, {group: files}]
      capacity_range:
        required_bytes: 10G
  db:
    <<: *nfs
    name: ${PREFIX}-db
    driver_opts:
      type: ssd
    labels:
      release: 1.10
      public: no
    x-cluster-spec: *shared
