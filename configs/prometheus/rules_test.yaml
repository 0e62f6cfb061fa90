# promtool test rules configs/prometheus/rules_test.yaml
# Each series has one sample per minute.
rule_files:
  - rules.yaml

tests:
  - name: "WeighbridgeDown fires: stays down"
    interval: 1m
    input_series:
      - series: up{job="weighbridge"}
        values: 1 0x30
    alert_rule_test:
      - alertname: WeighbridgeDown
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical, job: weighbridge}
            exp_annotations:
              summary: >-
                Scrapes of the gateway are failing.
              action: >-
                Check the scrape error on Prometheus's targets page. 401 means an invalid key, and
                503 an unavailable Router; otherwise run `serve status`.

  - name: "WeighbridgeDown is quiet: misses one scrape"
    interval: 1m
    input_series:
      - series: up{job="weighbridge"}
        values: 1x28 0 1
    alert_rule_test:
      - alertname: WeighbridgeDown
        eval_time: 30m
        exp_alerts: []

  - name: "WeighbridgeRouterRestarting fires: restarts three times"
    interval: 1m
    input_series:
      - series: weighbridge_router_start_seconds
        values: 1x10 2x5 3x5 4x10
    alert_rule_test:
      - alertname: WeighbridgeRouterRestarting
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: >-
                The Router has restarted at least three times in 30 minutes.
              action: >-
                Unless an upgrade explains it, search the log for `fault` and `router_fenced`, and
                check that no other gateway uses the database.

  - name: "WeighbridgeRouterRestarting is quiet: restarts once"
    interval: 1m
    input_series:
      - series: weighbridge_router_start_seconds
        values: 1x10 2x20
    alert_rule_test:
      - alertname: WeighbridgeRouterRestarting
        eval_time: 30m
        exp_alerts: []

  - name: "WeighbridgeConfigRejected fires: stays rejected"
    interval: 1m
    input_series:
      - series: weighbridge_config_valid
        values: 1 0x30
    alert_rule_test:
      - alertname: WeighbridgeConfigRejected
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: >-
                The latest config was rejected. The last valid config is still active.
              action: >-
                Run `weighbridge check` on the file, or see `config_rejected` in the log. Fix the
                file and redeploy.

  - name: "WeighbridgeConfigRejected is quiet: was fixed"
    interval: 1m
    input_series:
      - series: weighbridge_config_valid
        values: 0x20 1x10
    alert_rule_test:
      - alertname: WeighbridgeConfigRejected
        eval_time: 30m
        exp_alerts: []

  - name: "WeighbridgeLedgerDown fires: stays down"
    interval: 1m
    input_series:
      - series: weighbridge_ledger_up
        values: 1 0x30
    alert_rule_test:
      - alertname: WeighbridgeLedgerDown
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: >-
                Database writes are failing, so usage is buffered only in memory.
              action: >-
                See `ledger_down` in the log and restore the database. Do not restart the gateway
                until then.

  - name: "WeighbridgeLedgerDown is quiet: fails briefly"
    interval: 1m
    input_series:
      - series: weighbridge_ledger_up
        values: 1x28 0 1
    alert_rule_test:
      - alertname: WeighbridgeLedgerDown
        eval_time: 30m
        exp_alerts: []

  - name: "WeighbridgeServerErrors fires: a tenth fail"
    interval: 1m
    input_series:
      - series: weighbridge_requests_total{app="a",status="200"}
        values: 0+90x30
      - series: weighbridge_requests_total{app="a",status="503"}
        values: 0+10x30
    alert_rule_test:
      - alertname: WeighbridgeServerErrors
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical, app: a}
            exp_annotations:
              summary: >-
                Over 5% of the requests of a return 5xx.
              action: >-
                Check the pools' replicas and queues, and `decisions` in the failed requests' log
                lines.

  - name: "WeighbridgeServerErrors is quiet: clients are rejected or disconnect, and few fail"
    interval: 1m
    input_series:
      - series: weighbridge_requests_total{app="a",status="429"}
        values: 0+90x30
      - series: weighbridge_requests_total{app="a",status="499"}
        values: 0+90x30
      - series: weighbridge_requests_total{app="a",status="503"}
        values: 0+2x30
    alert_rule_test:
      - alertname: WeighbridgeServerErrors
        eval_time: 30m
        exp_alerts: []

  - name: "WeighbridgePoolDown fires: none is healthy"
    interval: 1m
    input_series:
      - series: weighbridge_replicas{pool="p",state="healthy"}
        values: 0x30
      - series: weighbridge_pool_waking{pool="p"}
        values: 0x30
    alert_rule_test:
      - alertname: WeighbridgePoolDown
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical, pool: p, state: healthy}
            exp_annotations:
              summary: >-
                Pool p has no healthy replica.
              action: >-
                See the log's `replica` events for the cause, and run `serve status` if the pool is
                managed.

  - name: "WeighbridgePoolDown is quiet: it has scaled to zero"
    interval: 1m
    input_series:
      - series: weighbridge_replicas{pool="p",state="healthy"}
        values: 0x30
      - series: weighbridge_pool_waking{pool="p"}
        values: 1x30
    alert_rule_test:
      - alertname: WeighbridgePoolDown
        eval_time: 30m
        exp_alerts: []

  - name: "WeighbridgeReplicaUnhealthy fires: it stays unhealthy"
    interval: 1m
    input_series:
      - series: weighbridge_replicas{pool="p",state="unhealthy"}
        values: 1x30
    alert_rule_test:
      - alertname: WeighbridgeReplicaUnhealthy
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, pool: p, state: unhealthy}
            exp_annotations:
              summary: >-
                Pool p has an unhealthy replica.
              action: >-
                See the log's `replica` events for its URL and the cause. Restart it, or remove it
                from `urls`.

  - name: "WeighbridgeReplicaUnhealthy is quiet: it has only just failed"
    interval: 1m
    input_series:
      - series: weighbridge_replicas{pool="p",state="unhealthy"}
        values: 0x25 1x5
    alert_rule_test:
      - alertname: WeighbridgeReplicaUnhealthy
        eval_time: 30m
        exp_alerts: []

  - name: "WeighbridgeQueueStanding fires: it never empties"
    interval: 1m
    input_series:
      - series: weighbridge_queue_depth{pool="p"}
        values: 7x30
    alert_rule_test:
      - alertname: WeighbridgeQueueStanding
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, pool: p}
            exp_annotations:
              summary: >-
                The queue of pool p has not drained for 10 minutes.
              action: >-
                Add replicas, or raise the pool's `max_replicas`. `weighbridge plan` estimates the
                required count.

  - name: "WeighbridgeQueueStanding is quiet: a burst drains"
    interval: 1m
    input_series:
      - series: weighbridge_queue_depth{pool="p"}
        values: 0x22 90x4 0x4
    alert_rule_test:
      - alertname: WeighbridgeQueueStanding
        eval_time: 30m
        exp_alerts: []

  - name: "WeighbridgeSlowFirstToken fires: a fifth are slow"
    interval: 1m
    input_series:
      - series: weighbridge_first_token_seconds_bucket{pool="p",le="30.0"}
        values: 0+80x30
      - series: weighbridge_first_token_seconds_bucket{pool="p",le="60.0"}
        values: 0+100x30
      - series: weighbridge_first_token_seconds_bucket{pool="p",le="+Inf"}
        values: 0+100x30
    alert_rule_test:
      - alertname: WeighbridgeSlowFirstToken
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, pool: p}
            exp_annotations:
              summary: >-
                The p95 time to first token of pool p exceeds 30 s.
              action: >-
                Compare the stage durations with the queue wait. Add replicas if queuing dominates,
                or lower `summarize_first.deadline` if shrinking does.

  - name: "WeighbridgeSlowFirstToken is quiet: one in a hundred is"
    interval: 1m
    input_series:
      - series: weighbridge_first_token_seconds_bucket{pool="p",le="30.0"}
        values: 0+99x30
      - series: weighbridge_first_token_seconds_bucket{pool="p",le="60.0"}
        values: 0+100x30
      - series: weighbridge_first_token_seconds_bucket{pool="p",le="+Inf"}
        values: 0+100x30
    alert_rule_test:
      - alertname: WeighbridgeSlowFirstToken
        eval_time: 30m
        exp_alerts: []

  - name: "WeighbridgeCountDisagrees fires: it stays inexact"
    interval: 1m
    input_series:
      - series: weighbridge_pool_exact{pool="p"}
        values: 0x30
    alert_rule_test:
      - alertname: WeighbridgeCountDisagrees
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, pool: p}
            exp_annotations:
              summary: >-
                The prompt token counts of pool p differ from the gateway's.
              action: >-
                Configure the pool with the tokenizer and chat template that its servers use.
                `count_disagrees` in the log has the difference.

  - name: "WeighbridgeCountDisagrees is quiet: they agree again"
    interval: 1m
    input_series:
      - series: weighbridge_pool_exact{pool="p"}
        values: 0x20 1x10
    alert_rule_test:
      - alertname: WeighbridgeCountDisagrees
        eval_time: 30m
        exp_alerts: []

  - name: "WeighbridgeQuotaNearlySpent fires: 95% is spent"
    interval: 1m
    input_series:
      - series: weighbridge_budget_month_tokens{department="d",kind="spent"}
        values: 95x30
      - series: weighbridge_budget_month_tokens{department="d",kind="limit"}
        values: 100x30
    alert_rule_test:
      - alertname: WeighbridgeQuotaNearlySpent
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, department: d}
            exp_annotations:
              summary: >-
                Department d has spent over 90% of its monthly quota.
              action: >-
                Find its top apps by usage with `weighbridge audit`. Create a grant in the console,
                or raise `monthly_tokens`.

  - name: "WeighbridgeQuotaNearlySpent is quiet: a grant has raised the limit"
    interval: 1m
    input_series:
      - series: weighbridge_budget_month_tokens{department="d",kind="spent"}
        values: 95x30
      - series: weighbridge_budget_month_tokens{department="d",kind="limit"}
        values: 100x20 200x10
    alert_rule_test:
      - alertname: WeighbridgeQuotaNearlySpent
        eval_time: 30m
        exp_alerts: []

  - name: "WeighbridgeAppOverBudget fires: half are refused"
    interval: 1m
    input_series:
      - series: weighbridge_requests_total{app="a",status="200"}
        values: 0+10x30
      - series: weighbridge_requests_total{app="a",status="429"}
        values: 0+10x30
    alert_rule_test:
      - alertname: WeighbridgeAppOverBudget
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, app: a}
            exp_annotations:
              summary: >-
                Over 20% of the requests of a are rejected with 429.
              action: >-
                Check its window and its department's monthly quota in the console. Create a grant,
                or ask its owner to reduce usage.

  - name: "WeighbridgeAppOverBudget is quiet: a few are"
    interval: 1m
    input_series:
      - series: weighbridge_requests_total{app="a",status="200"}
        values: 0+10x30
      - series: weighbridge_requests_total{app="a",status="429"}
        values: 0+1x30
    alert_rule_test:
      - alertname: WeighbridgeAppOverBudget
        eval_time: 30m
        exp_alerts: []

  - name: "WeighbridgeAppUnwell fires: a trip has no remedy"
    interval: 1m
    input_series:
      - series: weighbridge_breaker_tripped{app="a",action="low_efficiency",acting="false"}
        values: 1x30
    alert_rule_test:
      - alertname: WeighbridgeAppUnwell
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, app: a, action: low_efficiency, acting: "false"}
            exp_annotations:
              summary: >-
                The circuit breaker of a has tripped on low_efficiency, without applying a
                mitigation.
              action: >-
                Send its owner the diagnosis, from the console or `breaker_tripped` in the log.
                `health.allow` enables automatic mitigations.

  - name: "WeighbridgeAppUnwell is quiet: the breaker is acting"
    interval: 1m
    input_series:
      - series: weighbridge_breaker_tripped{app="a",action="sanitize",acting="true"}
        values: 1x30
    alert_rule_test:
      - alertname: WeighbridgeAppUnwell
        eval_time: 30m
        exp_alerts: []

  - name: "WeighbridgeBreakerActing fires: a remedy is active"
    interval: 1m
    input_series:
      - series: weighbridge_breaker_tripped{app="a",action="sanitize",acting="true"}
        values: 1x30
    alert_rule_test:
      - alertname: WeighbridgeBreakerActing
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: info, app: a, action: sanitize, acting: "true"}
            exp_annotations:
              summary: >-
                The circuit breaker is applying sanitize to the prompts of a.
              action: >-
                It resets automatically on recovery. If it recurs, fix the input or add the
                mitigation to the app's policy.

  - name: "WeighbridgeBreakerActing is quiet: it was lifted"
    interval: 1m
    input_series:
      - series: weighbridge_breaker_tripped{app="a",action="sanitize",acting="true"}
        values: 1x20 stale
    alert_rule_test:
      - alertname: WeighbridgeBreakerActing
        eval_time: 30m
        exp_alerts: []

  - name: "WeighbridgeRolloutRolledBack fires: it has just happened"
    interval: 1m
    input_series:
      - series: weighbridge_rollout_state{rollout="r",state="rolled_back"}
        values: 0x20 1x10
      - series: weighbridge_rollout_since_seconds{rollout="r"}
        values: 0x20 1260x10
    alert_rule_test:
      - alertname: WeighbridgeRolloutRolledBack
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, rollout: r, state: rolled_back}
            exp_annotations:
              summary: >-
                Rollout r regressed against its baseline, and was rolled back.
              action: >-
                See the reason in the console, or `rollout_rolled_back` in the log. Fix the change
                before retrying it.

  - name: "WeighbridgeRolloutRolledBack is quiet: it was hours ago"
    interval: 1m
    input_series:
      - series: weighbridge_rollout_state{rollout="r",state="rolled_back"}
        values: 1x30
      - series: weighbridge_rollout_since_seconds{rollout="r"}
        values: -7200x30
    alert_rule_test:
      - alertname: WeighbridgeRolloutRolledBack
        eval_time: 30m
        exp_alerts: []
