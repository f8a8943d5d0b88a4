# Runs the example `orders` on Nomad. The driver `raw_exec` runs it without isolation, and the Nomad client
# must enable that. With a driver that gives the task a network of its own, listen on
# 0.0.0.0:${NOMAD_PORT_http} and 0.0.0.0:${NOMAD_PORT_health} instead.

variable "program" { type = string }
variable "database_url" { type = string }

job "orders" {
  group "orders" {
    count = 2

    network {
      port "http" {}
      port "health" {}
    }

    # An update replaces one instance at a time, and goes on once the new one is ready.
    update {
      max_parallel     = 1
      min_healthy_time = "2s"
    }

    restart {
      delay = "2s"
    }

    service {
      name     = "orders"
      provider = "nomad"
      port     = "http"

      check {
        name     = "ready"
        type     = "http"
        path     = "/readyz"
        interval = "2s"
        timeout  = "1s"
      }

      check {
        name     = "live"
        type     = "http"
        port     = "health"
        path     = "/livez"
        interval = "2s"
        timeout  = "1s"

        # Not in the `service` block, where it would apply to /readyz too.
        check_restart {
          limit = 3
          grace = "5s"
        }
      }
    }

    task "orders" {
      driver = "raw_exec"

      config {
        command = var.program
      }

      env {
        ADDR         = "${NOMAD_ADDR_http}"
        HEALTHZ_ADDR = "${NOMAD_ADDR_health}"
        DATABASE_URL = var.database_url
        # So that you need not wait ten minutes to see a restart.
        HEALTHZ_STUCK_LIMIT = "5s"
      }
    }
  }
}
