# The plugin on every client, in a container of the docker driver.
#
#   nomad job run plugin-docker.nomad.hcl
#
# The clients' `plugin "docker"` block needs `allow_privileged = true` and `volumes { enabled = true }`.

variable "image" {
  type    = string
  default = "nodekit-csi:local"
}

variable "volumes_dir" {
  type    = string
  default = "/var/lib/nodekit-csi"
}

job "nodekit-csi" {
  type = "system"

  group "plugin" {
    task "plugin" {
      driver = "docker"

      config {
        image = var.image
        # Nomad gives the socket in CSI_ENDPOINT.
        args         = ["--data-dir", "/volumes", "--node-id", "${node.unique.id}"]
        volumes      = ["${var.volumes_dir}:/volumes"]
        privileged   = true
        network_mode = "none"
        # This lets the plugin check that Nomad sees each mount.
        pid_mode = "host"
      }

      csi_plugin {
        id   = "nodekit-csi"
        type = "monolith"
      }

      resources {
        cpu    = 100
        memory = 128
      }
    }
  }
}
