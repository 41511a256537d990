services:
  a: {deploy: {replicas: 2}, volumes: ["v:/v:ro", {type: cluster, source: "group:g", target: /g}]}
volumes:
  v:
    driver: d
    x-cluster-spec:
      access_mode: {sharing: readonly, mount_volume: {fs_type: xfs, mount_flags: [noatime]}}
      accessibility_requirements: {requisite: [{segments: [z=a]}], preferred: [{segments: {z: b}}]}
      capacity_range: {limit_bytes: 9}
      secrets: [{key: k, secret: "${E:-${PREFIX:+x}}"}]
  w: {external: {name: x}, x-cluster-spec: {}}
