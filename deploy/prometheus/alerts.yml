# docs/operations.md says what to do about each.
groups:
  - name: hotplug
    rules:
      - alert: HotplugNoRuntime
        expr: absent(hotplug_ready{hotplug_service="runtime"} == 1)
        for: 1m
        labels: {severity: page}
        annotations: {summary: No runtime is ready.}
      - alert: HotplugQueueIsOld
        expr: max(hotplug_queue_age_seconds) > 60
        for: 5m
        labels: {severity: page}
        annotations: {summary: Invokes wait more than a minute for a slot.}
      - alert: HotplugRedisIsFilling
        expr: max(hotplug_redis_memory_used) >= 0.8
        for: 1m
        labels: {severity: page}
        annotations: {summary: "Redis is over 80% full, so fewer runs start. From 90%, new invokes wait."}
      - alert: HotplugPostgresIsFull
        expr: max(hotplug_postgres_full) == 1
        labels: {severity: page}
        annotations: {summary: "PostgreSQL's disk is full, so runs fail and new invokes wait."}
      - alert: HotplugJetStreamIsFilling
        expr: max(hotplug_jetstream_short) == 1
        for: 1m
        labels: {severity: page}
        annotations: {summary: "JetStream is over 65% full. From 75%, it refuses artifacts."}
      - alert: HotplugRunsFail
        expr: sum(rate(hotplug_runs_total{hotplug_outcome="failed"}[10m])) / sum(rate(hotplug_runs_total[10m])) > 0.05
        for: 10m
        labels: {severity: page}
        annotations: {summary: More than one run in twenty fails.}
      - alert: HotplugReplicaUnready
        expr: hotplug_ready == 0
        for: 5m
        labels: {severity: ticket}
        annotations: {summary: "{{ $labels.hotplug_replica }} is not ready."}
      - alert: HotplugRevisionsDiffer
        expr: max(hotplug_revision) != min(hotplug_revision)
        for: 5m
        labels: {severity: ticket}
        annotations: {summary: A replica is not on the latest revision.}
      - alert: HotplugTakeovers
        expr: sum(increase(hotplug_takeovers_total[15m])) > 0
        labels: {severity: ticket}
        annotations: {summary: "A runtime crashed or froze, and its runs were taken over."}
      - alert: HotplugPublisherLags
        expr: max by (hotplug_publisher) (hotplug_publisher_lag) > 10000
        for: 10m
        labels: {severity: ticket}
        annotations: {summary: "The publisher {{ $labels.hotplug_publisher }} is falling behind."}
