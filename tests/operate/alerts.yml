# For `promtool test rules`, with the rules of docs/operating.md. Each value is one minute.
rule_files: [rules.yml]
tests:
  - name: a deadlock is named after a minute and restarted after ten, again and again
    interval: 1m
    input_series:
      - series: healthz_work_named{instance="a", check="work", work="POST /orders", trouble="waiting"}
        values: _ 1x9 stale _ 1x9 stale _ 1x9 stale _ 1x9
      - series: healthz_probe_status{instance="a", probe="liveness", status="failing"}
        values: 0x9 1 0x10 1 0x10 1 0x10 1
      - series: healthz_check_status{instance="a", check="work", status="degraded"}
        values: 0 1x8 0 0 0 1x8 0 0 0 1x8 0 0 0 1x8 0
      - series: healthz_check_status{instance="a", check="work", status="failing"}
        values: 0x9 1 0x10 1 0x10 1 0x10 1
    alert_rule_test:
      - { eval_time: 0m, alertname: WorkNamed }
      - eval_time: 4m
        alertname: WorkNamed
        exp_alerts:
          - exp_labels: { severity: critical, instance: a, check: work, work: POST /orders, trouble: waiting }
            exp_annotations: { summary: POST /orders is named for waiting on a }
      - { eval_time: 9m, alertname: InstanceNotLive }
      - eval_time: 10m
        alertname: InstanceNotLive
        exp_alerts: &not_live
          - exp_labels: { severity: critical, instance: a, probe: liveness, status: failing }
            exp_annotations: { summary: a has failed its liveness probe }
      - { eval_time: 20m, alertname: InstanceNotLive, exp_alerts: *not_live }
      - eval_time: 25m
        alertname: CheckNotPassing
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, check: work }
            exp_annotations: { summary: work is mostly not passing on a }

  - name: a slow start and a route that is named for one minute raise nothing
    interval: 1m
    input_series:
      - series: healthz_work_named{instance="a", check="work", work="GET /report", trouble="waiting"}
        values: _x9 1 1 0x20
      - series: healthz_probe_status{instance="a", probe="liveness", status="failing"}
        values: 0x30
      - series: healthz_probe_status{instance="a", probe="readiness", status="failing"}
        values: 1x2 0x27
      - series: healthz_check_status{instance="a", check="started", status="failing"}
        values: 1x2 0x27
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertstate="firing"}[30m])
        eval_time: 30m
