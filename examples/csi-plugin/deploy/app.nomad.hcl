# A workload that adds a line to a file in the volume of volume.hcl each time it starts.
#
#   nomad job run app.nomad.hcl

job "app" {
  group "app" {
    volume "data" {
      type            = "csi"
      source          = "demo"
      access_mode     = "single-node-writer"
      attachment_mode = "file-system"
    }

    task "writer" {
      driver = "docker"

      config {
        image        = "busybox:1"
        args         = ["sh", "-c", "date >>/data/starts && exec sleep infinity"]
        init         = true
        network_mode = "none"
      }

      volume_mount {
        volume      = "data"
        destination = "/data"
      }
    }
  }
}
