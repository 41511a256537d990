# The plugin on every client, run from the client's own filesystem.
#
#   nomad job run -var program=/usr/local/bin/nodekit-csi plugin.nomad.hcl
#
# The clients need the raw_exec driver, and on Nomad 1.6 its `no_cgroups = true`, without which the
# plugin may not open loop devices.

variable "program" {
  type    = string
  default = "/usr/local/bin/nodekit-csi"
}

variable "state_dir" {
  description = "The client's state_dir, which is <data_dir>/client unless it is set"
  type        = string
  default     = "/opt/nomad/data/client"
}

variable "volumes_dir" {
  type    = string
  default = "/var/lib/nodekit-csi"
}

job "nodekit-csi" {
  type = "system"

  group "plugin" {
    task "plugin" {
      driver = "raw_exec"

      config {
        command = var.program
        # Nomad gives the socket in CSI_ENDPOINT.
        args = ["--data-dir", var.volumes_dir, "--node-id", "${node.unique.id}"]
      }

      csi_plugin {
        id   = "nodekit-csi"
        type = "monolith"
        # raw_exec binds nothing, so requests must name the host's own paths.
        stage_publish_base_dir = "${var.state_dir}/csi/monolith/nodekit-csi"
      }

      resources {
        cpu    = 100
        memory = 128
      }
    }
  }
}
