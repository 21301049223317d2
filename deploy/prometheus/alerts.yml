# docs/dashboard.md explains each alert; tests/alerts.yml tests them.
groups:
  - name: pacecar
    rules:
      - alert: RunDown
        expr: up{job="pacecar"} == 0 and max_over_time(up{job="pacecar"}[30m]) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The run has ended or cannot be reached; `pacecar status` says which.

      - alert: LearnerStalled
        expr: increase(pacecar_learned_steps_total[2m]) == 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: The learner has taken no fresh step for five minutes.

      - alert: LossNotFinite
        # Zero times a finite number is zero. The sum keeps the alert up after the run has ended.
        expr: sum_over_time(pacecar_training{name=~".*loss|grad_norm"}[30m]) * 0 != 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.name }} has been NaN or infinite."

      - alert: ActorsLost
        # A run that sizes itself wants fewer actors when a machine leaves, hence the second line.
        expr: |
          pacecar_processes{role="actor"} < pacecar_processes_wanted{role="actor"}
          or pacecar_processes{role="actor"} <= 0.75 * max_over_time(pacecar_processes{role="actor"}[30m])
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: Only {{ $value }} actors are running.

      - alert: ProcessesRestarting
        expr: increase(pacecar_restarts_total[10m]) > 3.5
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.role }} processes restarted more than three times in ten minutes."

      - alert: PolicyLagHigh
        # A run that its learner limits sits at its lag limit, which is healthy up to a point.
        expr: |
          rate(pacecar_policy_lag_sum[2m]) / rate(pacecar_policy_lag_count[2m])
          > clamp_max(pacecar_policy_lag_limit, 64) + 0.01
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: Chunks are {{ $value | humanize }} versions old when they are learned from.

      - alert: DataDropped
        expr: |
          sum without (role, reason) (rate(pacecar_lost_steps_total[5m]))
          / sum without (role) (rate(pacecar_env_steps_total[5m])) > 0.01
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the steps played are being lost."
