groups:
  - name: meshscale
    rules:
      - alert: MeshscaleNoLeader
        expr: sum by (namespace) (meshscale_leader) < 1 or absent(meshscale_leader)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No meshscale replica leads, so nothing is being scaled. See its pods and their logs.
      - alert: MeshscaleStaleReports
        expr: meshscale_data_stale == 1 and meshscale_acting == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Some pods of {{ $labels.workload_namespace }}/{{ $labels.workload }} do not report. Run meshscale doctor."
      - alert: MeshscaleBadPolicy
        expr: meshscale_policy_invalid == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.workload_namespace }}/{{ $labels.workload }} has a bad annotation. Run meshscale doctor."
      - alert: MeshscaleStuckAtBound
        expr: meshscale_at_upper_bound == 1 and meshscale_acting == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.workload_namespace }}/{{ $labels.workload }} needs more than max-replicas or max-cores allows."
      - alert: MeshscaleRequestsFailing
        # The window is shorter than `for`, so that one burst of errors does not fire it.
        expr: sum_over_time(meshscale_errors_per_second[2m]) > 0.05 * sum_over_time(meshscale_load_requests_per_second[2m])
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Over 5% of the requests to {{ $labels.workload_namespace }}/{{ $labels.workload }} fail. Run meshscale doctor."
      - alert: MeshscaleSloMissed
        expr: quantile_over_time(0.5, meshscale_slo_usage_ratio[5m]) > 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.workload_namespace }}/{{ $labels.workload }} misses its SLO most of the time. Run meshscale doctor."
      - alert: MeshscaleScalingBlocked
        expr: meshscale_scaling_blocked == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A quota, policy or webhook keeps {{ $labels.workload_namespace }}/{{ $labels.workload }} from its count. Run meshscale doctor."
      - alert: MeshscaleAnnotationsRemoved
        expr: meshscale_annotations_removed == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.workload_namespace }}/{{ $labels.workload }} was managed, and has lost its annotations. Run meshscale doctor."
      - alert: MeshscaleCheckpointNotSaved
        expr: meshscale_checkpoint_failing == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: meshscale cannot save its checkpoint, so a restart would lose what it has learned. Run meshscale doctor.
