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
