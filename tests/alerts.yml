# promtool test rules tests/alerts.yml.
rule_files: [../deploy/prometheus/alerts.yml]

tests:
  - name: A healthy run at its lag limit, with one restart, raises nothing
    interval: 1m
    input_series:
      - {series: 'up{job="pacecar"}', values: 1x20}
      - {series: 'pacecar_env_steps_total{role="actor"}', values: 0+10000x20}
      - {series: 'pacecar_learned_steps_total{role="learner"}', values: 0+10000x20}
      - {series: 'pacecar_lost_steps_total{role="actor",reason="a"}', values: 0x4 128x15}
      - {series: 'pacecar_training{name="value_loss"}', values: -3+1x20}
      - {series: 'pacecar_training{name="explained_variance"}', values: NaN NaN NaN}
      - {series: 'pacecar_processes{role="actor"}', values: 8x4 7 8x14}
      - {series: 'pacecar_processes_wanted{role="actor"}', values: 8x20}
      - {series: 'pacecar_restarts_total{role="actor"}', values: 0x4 1x15}
      - {series: 'pacecar_policy_lag_sum{role="learner"}', values: 0+200x20}
      - {series: 'pacecar_policy_lag_count{role="learner"}', values: 0+100x20}
      - {series: 'pacecar_policy_lag_limit{role="learner"}', values: 2x20}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[20m])', eval_time: 20m, exp_samples: []}

  - name: A run that was up is down; one that never started is not
    interval: 1m
    input_series:
      - {series: 'up{job="pacecar",instance="ended"}', values: 1x2 0x40}
      - {series: 'up{job="pacecar",instance="idle"}', values: 0x40}
    alert_rule_test:
      - {alertname: RunDown, eval_time: 3m}
      - alertname: RunDown
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical, job: pacecar, instance: ended}
            exp_annotations:
              summary: The run has ended or cannot be reached; `pacecar status` says which.
      - {alertname: RunDown, eval_time: 35m}

  - name: The learner stops at minute 5
    interval: 1m
    input_series:
      - {series: 'pacecar_learned_steps_total{role="learner"}', values: 0+100x4 500x10}
    alert_rule_test:
      - {alertname: LearnerStalled, eval_time: 8m}
      - alertname: LearnerStalled
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, role: learner}
            exp_annotations: {summary: The learner has taken no fresh step for five minutes.}

  - name: A loss is NaN or infinite, and then the run ends
    interval: 1m
    input_series:
      - {series: 'pacecar_training{name="value_loss"}', values: 1 1 NaN stale}
      - {series: 'pacecar_training{name="grad_norm"}', values: 1 1 Inf stale}
      - {series: 'pacecar_training{name="policy_loss"}', values: 1 1 1 stale}
    alert_rule_test:
      - {alertname: LossNotFinite, eval_time: 1m}
      - alertname: LossNotFinite
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, name: value_loss}
            exp_annotations: {summary: value_loss has been NaN or infinite.}
          - exp_labels: {severity: critical, name: grad_norm}
            exp_annotations: {summary: grad_norm has been NaN or infinite.}

  - name: An actor stays away, or a machine leaves a run that sizes itself
    interval: 1m
    input_series:
      - {series: 'pacecar_processes{role="actor",instance="fixed"}', values: 8x2 7x9}
      - {series: 'pacecar_processes_wanted{role="actor",instance="fixed"}', values: 8x12}
      - {series: 'pacecar_processes{role="actor",instance="sized"}', values: 8x2 4x9}
      - {series: 'pacecar_processes_wanted{role="actor",instance="sized"}', values: 8x2 4x9}
    alert_rule_test:
      - {alertname: ActorsLost, eval_time: 4m}
      - alertname: ActorsLost
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, role: actor, instance: fixed}
            exp_annotations: {summary: Only 7 actors are running.}
          - exp_labels: {severity: warning, role: actor, instance: sized}
            exp_annotations: {summary: Only 4 actors are running.}

  - name: A shard dies every minute
    interval: 1m
    input_series:
      - {series: 'pacecar_restarts_total{role="replay"}', values: 0x10 1+1x9}
    alert_rule_test:
      - {alertname: ProcessesRestarting, eval_time: 13m}
      - alertname: ProcessesRestarting
        eval_time: 14m
        exp_alerts:
          - exp_labels: {severity: warning, role: replay}
            exp_annotations:
              summary: replay processes restarted more than three times in ten minutes.

  - name: Lag passes its limit, or is high under a loose one
    interval: 1m
    input_series:
      - {series: 'pacecar_policy_lag_sum{instance="past"}', values: 0+300x9}
      - {series: 'pacecar_policy_lag_count{instance="past"}', values: 0+100x9}
      - {series: 'pacecar_policy_lag_limit{instance="past"}', values: 2x9}
      - {series: 'pacecar_policy_lag_sum{instance="loose"}', values: 0+8000x9}
      - {series: 'pacecar_policy_lag_count{instance="loose"}', values: 0+100x9}
      - {series: 'pacecar_policy_lag_limit{instance="loose"}', values: 127x9}
    alert_rule_test:
      - {alertname: PolicyLagHigh, eval_time: 3m}
      - alertname: PolicyLagHigh
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, instance: past}
            exp_annotations: {summary: Chunks are 3 versions old when they are learned from.}
          - exp_labels: {severity: warning, instance: loose}
            exp_annotations: {summary: Chunks are 80 versions old when they are learned from.}

  - name: Steps are lost for two reasons
    interval: 1m
    input_series:
      - {series: 'pacecar_env_steps_total{role="actor"}', values: 0+10000x9}
      - {series: 'pacecar_lost_steps_total{role="actor",reason="a"}', values: 0+200x9}
      - {series: 'pacecar_lost_steps_total{role="replay",reason="b"}', values: 0+300x9}
    alert_rule_test:
      - alertname: DataDropped
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: 5% of the steps played are being lost.}
