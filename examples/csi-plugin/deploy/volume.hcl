# nomad volume create volume.hcl

id        = "demo"
name      = "demo"
type      = "csi"
plugin_id = "nodekit-csi"

capacity_min = "64MiB"

capability {
  access_mode     = "single-node-writer"
  attachment_mode = "file-system"
}

parameters {
  kind = "image"
}
