#!/bin/sh
# Stands in front of runc on a test's node. It protects the machine, and is no part of any cure.
#
# A privileged container gets a writable /proc/sys and /sys of its own, so this makes both read-only
# again. It drops limits for controllers that the machine's cgroup v2 hierarchy may lack. The config
# that it was given is kept in /run/node/configs.
set -e
for argument; do
  [ "$previous" != --bundle ] || bundle=$argument
  previous=$argument
done
if [ -n "$bundle" ]; then
  given=/run/node/configs/${bundle##*/}.json
  cp "$bundle/config.json" "$given"
  jq --compact-output '
    del(.linux.resources | .memory, .cpu, .pids, .unified)
    | .linux.readonlyPaths |= ((. // []) - ["/proc/sys"] + ["/proc/sys"])
    | (.mounts[] | select(.type == "sysfs") | .options) |= ((. // []) - ["rw", "ro"] + ["ro"])
  ' "$given" >"$bundle/config.json"
fi
exec /run/node/runc "$@"
