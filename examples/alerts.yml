# Alert rules for the metrics of `htools check --format prometheus`. The package's timer renews them every five minutes.
groups:
  - name: htools
    rules:
      - alert: HtoolsCriticalFindings
        expr: htools_findings{severity="critical"} > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} critical findings of kind {{ $labels.kind }}"
          description: "Run `htools check -L` on {{ $labels.instance }}."
      - alert: HtoolsFindings
        expr: htools_findings{severity!="critical"} > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} findings of kind {{ $labels.kind }}"
          description: "Run `htools check -L` on {{ $labels.instance }}."
      - alert: HtoolsNoRoom
        expr: sum without (group) (htools_room_instances) < 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "No instance of size {{ $labels.size }} fits"
          description: "`htools explain -L --size ...` on {{ $labels.instance }} says what would help."
      - alert: HtoolsCheckFailed
        expr: htools_check_success == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: The cluster could not be checked
          description: "Run `htools check -L` on {{ $labels.instance }}. A node may be down and not marked offline."
      - alert: HtoolsMetricsStale
        expr: time() - htools_check_timestamp_seconds > 1800
        labels: {severity: warning}
        annotations:
          summary: The cluster has not been checked for half an hour
          description: "Look at htools-metrics.timer on {{ $labels.instance }}."
      # With several clusters, repeat this one with a label of each.
      - alert: HtoolsMetricsMissing
        expr: absent(htools_check_success)
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: No node reports htools metrics
          description: The master needs the htools package and node_exporter, and Prometheus must scrape it.
