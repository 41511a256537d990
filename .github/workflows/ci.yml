name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  # A pure cgroup v2 host, so the tests of cpu, cpuset, memory, io and pids must run.
  kernel:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - name: Offer every controller below the root
        run: echo '+cpu +cpuset +memory +io +pids +hugetlb' | sudo tee /sys/fs/cgroup/cgroup.subtree_control
      - name: Allow unprivileged user namespaces
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      # The runner's containerd.io conflicts with the distribution's runc.
      - run: sudo apt-get remove -y containerd.io
      - uses: mamba-org/setup-micromamba@v2
      # The runner is Ubuntu, and the orchestrators come from Debian: set this variable of the repository to a mirror.
      - name: Run everything as root
        env:
          DEBIAN_MIRROR: ${{ vars.DEBIAN_MIRROR }}
        run: >-
          sudo env "PATH=$PATH" "HOME=$HOME" "DEBIAN_MIRROR=$DEBIAN_MIRROR"
          NODEKIT_REQUIRE=cpu,cpuset,memory,io,pids,hugetlb .ci/run

  targets:
    runs-on: ubuntu-24.04
    strategy:
      matrix:
        target:
          - x86_64-unknown-linux-musl
          - aarch64-unknown-linux-gnu
          - aarch64-unknown-linux-musl
    env:
      TARGET: ${{ matrix.target }}
      CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER: aarch64-linux-gnu-gcc
      CARGO_TARGET_AARCH64_UNKNOWN_LINUX_MUSL_LINKER: aarch64-linux-gnu-gcc
    steps:
      - uses: actions/checkout@v4
      - run: sudo apt-get update && sudo apt-get install -y gcc-aarch64-linux-gnu
      - run: rustup target add "$TARGET"
      - run: cargo build --locked --all-features --target "$TARGET"

  portable:
    strategy:
      matrix:
        os: [macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v4
      - run: cargo build --locked --all-features --package csipath --package csiswarm
