# Alerts for a gateway that is scraped as in prometheus.yaml.
groups:
  - name: weighbridge-gateway
    rules:
      - alert: WeighbridgeDown
        expr: up{job="weighbridge"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: >-
            Scrapes of the gateway are failing.
          action: >-
            Check the scrape error on Prometheus's targets page. 401 means an invalid key, and 503
            an unavailable Router; otherwise run `serve status`.

      - alert: WeighbridgeRouterRestarting
        expr: changes(weighbridge_router_start_seconds[30m]) >= 3
        labels: {severity: warning}
        annotations:
          summary: >-
            The Router has restarted at least three times in 30 minutes.
          action: >-
            Unless an upgrade explains it, search the log for `fault` and `router_fenced`, and check
            that no other gateway uses the database.

      - alert: WeighbridgeConfigRejected
        expr: weighbridge_config_valid == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: >-
            The latest config was rejected. The last valid config is still active.
          action: >-
            Run `weighbridge check` on the file, or see `config_rejected` in the log. Fix the file
            and redeploy.

      - alert: WeighbridgeLedgerDown
        expr: weighbridge_ledger_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: >-
            Database writes are failing, so usage is buffered only in memory.
          action: >-
            See `ledger_down` in the log and restore the database. Do not restart the gateway until
            then.

      - alert: WeighbridgeServerErrors
        expr: |
          sum without (status) (rate(weighbridge_requests_total{status=~"5.."}[5m]))
            / sum without (status) (rate(weighbridge_requests_total[5m])) > 0.05
          and sum without (status) (increase(weighbridge_requests_total{status=~"5.."}[5m])) >= 5
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: >-
            Over 5% of the requests of {{ $labels.app }} return 5xx.
          action: >-
            Check the pools' replicas and queues, and `decisions` in the failed requests' log lines.

  - name: weighbridge-pools
    rules:
      - alert: WeighbridgePoolDown
        expr: |
          weighbridge_replicas{state="healthy"} == 0
          unless ignoring (state) weighbridge_pool_waking == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: >-
            Pool {{ $labels.pool }} has no healthy replica.
          action: >-
            See the log's `replica` events for the cause, and run `serve status` if the pool is
            managed.

      - alert: WeighbridgeReplicaUnhealthy
        expr: weighbridge_replicas{state="unhealthy"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            Pool {{ $labels.pool }} has an unhealthy replica.
          action: >-
            See the log's `replica` events for its URL and the cause. Restart it, or remove it from
            `urls`.

      - alert: WeighbridgeQueueStanding
        expr: min_over_time(weighbridge_queue_depth[1m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            The queue of pool {{ $labels.pool }} has not drained for 10 minutes.
          action: >-
            Add replicas, or raise the pool's `max_replicas`. `weighbridge plan` estimates the
            required count.

      - alert: WeighbridgeSlowFirstToken
        expr: histogram_quantile(0.95, rate(weighbridge_first_token_seconds_bucket[5m])) > 30
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            The p95 time to first token of pool {{ $labels.pool }} exceeds 30 s.
          action: >-
            Compare the stage durations with the queue wait. Add replicas if queuing dominates, or
            lower `summarize_first.deadline` if shrinking does.

      - alert: WeighbridgeCountDisagrees
        expr: weighbridge_pool_exact == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            The prompt token counts of pool {{ $labels.pool }} differ from the gateway's.
          action: >-
            Configure the pool with the tokenizer and chat template that its servers use.
            `count_disagrees` in the log has the difference.

  - name: weighbridge-apps
    rules:
      - alert: WeighbridgeQuotaNearlySpent
        expr: |
          weighbridge_budget_month_tokens{kind="spent"}
            / ignoring (kind) weighbridge_budget_month_tokens{kind="limit"} > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            Department {{ $labels.department }} has spent over 90% of its monthly quota.
          action: >-
            Find its top apps by usage with `weighbridge audit`. Create a grant in the console, or
            raise `monthly_tokens`.

      - alert: WeighbridgeAppOverBudget
        expr: |
          sum without (status) (rate(weighbridge_requests_total{status="429"}[10m]))
            / sum without (status) (rate(weighbridge_requests_total[10m])) > 0.2
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            Over 20% of the requests of {{ $labels.app }} are rejected with 429.
          action: >-
            Check its window and its department's monthly quota in the console. Create a grant, or
            ask its owner to reduce usage.

      - alert: WeighbridgeAppUnwell
        expr: weighbridge_breaker_tripped{acting="false"} == 1
        labels: {severity: warning}
        annotations:
          summary: >-
            The circuit breaker of {{ $labels.app }} has tripped on {{ $labels.action }}, without
            applying a mitigation.
          action: >-
            Send its owner the diagnosis, from the console or `breaker_tripped` in the log.
            `health.allow` enables automatic mitigations.

      - alert: WeighbridgeBreakerActing
        expr: weighbridge_breaker_tripped{acting="true"} == 1
        labels: {severity: info}
        annotations:
          summary: >-
            The circuit breaker is applying {{ $labels.action }} to the prompts of
            {{ $labels.app }}.
          action: >-
            It resets automatically on recovery. If it recurs, fix the input or add the mitigation
            to the app's policy.

      - alert: WeighbridgeRolloutRolledBack
        expr: |
          weighbridge_rollout_state{state="rolled_back"} == 1
          and ignoring (state) time() - weighbridge_rollout_since_seconds < 3600
        labels: {severity: warning}
        annotations:
          summary: >-
            Rollout {{ $labels.rollout }} regressed against its baseline, and was rolled back.
          action: >-
            See the reason in the console, or `rollout_rolled_back` in the log. Fix the change
            before retrying it.
