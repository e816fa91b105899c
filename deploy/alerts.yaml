# Prometheus alert rules, for a scrape job named troupe.
groups:
  - name: troupe
    rules:
      - alert: TroupeNodeDown
        expr: up{job="troupe"} == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} does not answer"}
      - alert: TroupeShardFailed
        expr: troupe_pipeline_failed_shards > 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "A shard of {{ $labels.pipeline }} is down; /admin/pipelines says why"}
      - alert: TroupeDutyFailed
        expr: troupe_failed_duties > 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "A source, sink, feed or webhook is down on {{ $labels.instance }}; its log says why"}
      - alert: TroupeClusterSplit
        expr: troupe_cluster_members < scalar(max(max_over_time(troupe_cluster_members[15m])))
        for: 2m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} has lost sight of a node"}
      - alert: TroupeLagGrowing
        expr: troupe_pipeline_lag_records > 10000 and deriv(troupe_pipeline_lag_records[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.pipeline }} is falling behind its input"}
      - alert: TroupeRecordsSetAside
        expr: sum by (pipeline) (rate(troupe_pipeline_records_total{outcome=~"malformed|late|future"}[5m])) > 0.01 * sum by (pipeline) (rate(troupe_pipeline_records_total[5m]))
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.pipeline }} sets aside over 1% of its input; see its rejects"}
      - alert: TroupeStateOnDisk
        expr: troupe_pipeline_state_disk_bytes > 20e9
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.pipeline }} has over 20 GB of state on local disks; give it a keep, or raise this limit"}
      - alert: TroupeActorsRestarting
        expr: rate(troupe_actor_restarts_total[5m]) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Actors keep failing on {{ $labels.instance }}; see troupe tree"}
      - alert: TroupeShortOfCPU
        expr: troupe_pressure{state="critical"} == 1
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} is short of CPU"}
      - alert: TroupeOCRBreakerOpen
        expr: troupe_ocr_breaker{state="closed"} == 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The OCR profile {{ $labels.profile }} keeps failing"}
      - alert: TroupeScreensDelayed
        expr: histogram_quantile(0.99, sum by (le) (rate(troupe_client_delay_seconds_bucket[5m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Updates take over a second to reach screens"}
      - alert: TroupeDescriptorsLow
        expr: process_open_fds{job="troupe"} > 0.8 * process_max_fds{job="troupe"}
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} is running out of file descriptors"}
