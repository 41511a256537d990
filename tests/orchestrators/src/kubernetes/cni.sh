#!/bin/sh
# A CNI plugin that connects nothing. It gives each pod an address, which containerd insists on.
cat >/dev/null
[ "$CNI_COMMAND" != ADD ] || cat <<END
{"cniVersion": "1.0.0", "interfaces": [{"name": "$CNI_IFNAME", "sandbox": "$CNI_NETNS"}],
 "ips": [{"address": "10.244.0.2/24", "interface": 0}]}
END
