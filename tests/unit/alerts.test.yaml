# For `promtool test rules`, against the rules as the chart renders them.
rule_files: [rules.yaml]
tests:
  - name: a failed run alerts through a hand-over, until it is resolved
    interval: 1m
    input_series:
      - series: saga_runs_needing_attention{job="saga-system/saga-operator", instance="a", namespace="shop", saga="order"}
        values: 0 0 2 2 stale
      - series: saga_runs_needing_attention{job="saga-system/saga-operator", instance="b", namespace="shop", saga="order"}
        values: _x5 2 2 0x10
      - series: saga_runs_needing_attention{job="another/installation", namespace="bank", saga="order"}
        values: 1x20
    alert_rule_test:
      - {eval_time: 1m, alertname: SagaRunNeedsAttention}
      - &attention
        eval_time: 2m
        alertname: SagaRunNeedsAttention
        exp_alerts:
          - exp_labels: {severity: critical, namespace: shop, saga: order}
            exp_annotations:
              summary: A saga has stopped, and its effects may remain
              description: "2 run(s) of order in shop are FAILED. Find them with: saga list -n shop --phase FAILED"
      - {<<: *attention, eval_time: 4m}
      - {<<: *attention, eval_time: 6m}
      - {eval_time: 11m, alertname: SagaRunNeedsAttention}

  - name: the first run that is let go alerts, and a restart does not
    interval: 1m
    input_series:
      - series: saga_runs_let_go_total{job="saga-system/saga-operator"}
        values: 0x5 1x70 0x20
    alert_rule_test:
      - {eval_time: 5m, alertname: SagaRunLetGo}
      - eval_time: 7m
        alertname: SagaRunLetGo
        exp_alerts:
          - exp_labels: {severity: critical, job: saga-system/saga-operator}
            exp_annotations:
              summary: A namespace was deleted with sagas that were not undone
              description: Their effects may remain. The operator's log names each run, with the code NAMESPACE_TERMINATING.
      - {eval_time: 80m, alertname: SagaRunLetGo}

  - name: standbys alone count as down, as does no replica at all
    interval: 1m
    input_series:
      - series: saga_operator_active{job="saga-system/saga-operator", instance="a"}
        values: 1x10 0x10 stale
      - series: saga_operator_active{job="another/installation", instance="z"}
        values: 1x40
    alert_rule_test:
      - {eval_time: 14m, alertname: SagaOperatorDown}
      - &down
        eval_time: 17m
        alertname: SagaOperatorDown
        exp_alerts:
          - exp_labels: {severity: critical, job: saga-system/saga-operator}
            exp_annotations:
              summary: No replica of the saga operator is active
              description: No run moves, none is undone, and the other alerts are blind.
      - {<<: *down, eval_time: 23m}
      - {<<: *down, eval_time: 35m}

  - name: only lasting unreadiness and lag alert
    interval: 1m
    input_series:
      - series: saga_operator_ready{job="saga-system/saga-operator", instance="a"}
        values: 0x5 1 0x20
      - series: saga_queue_lag_seconds{job="saga-system/saga-operator", instance="a"}
        values: 90x5 1 90x20
    alert_rule_test:
      - {eval_time: 15m, alertname: SagaOperatorNotReady}
      - {eval_time: 15m, alertname: SagaOperatorLagging}
      - eval_time: 18m
        alertname: SagaOperatorNotReady
        exp_alerts:
          - exp_labels: {severity: warning, job: saga-system/saga-operator, instance: a}
            exp_annotations:
              summary: A replica of the saga operator is not ready
              description: The log and /readyz of a say why.
      - eval_time: 18m
        alertname: SagaOperatorLagging
        exp_alerts:
          - exp_labels: {severity: warning, job: saga-system/saga-operator}
            exp_annotations:
              summary: The saga operator is not keeping up
              description: Runs wait more than a minute for their turn. Give it more CPU, or split the namespaces among installations.

  - name: a broker alerts when it is away, when it is behind and not merely busy, and when a message is set aside
    interval: 1m
    input_series:
      - series: saga_broker_connected{job="saga-system/saga-operator", namespace="shop", connection="bus"}
        values: 0x3 1 0x10 1x30
      - series: saga_broker_lag_messages{job="saga-system/saga-operator", namespace="shop", connection="bus", topic="t"}
        values: 900x45
      - series: saga_broker_messages_total{job="saga-system/saga-operator", namespace="shop", connection="bus", topic="t", outcome="stored"}
        values: 0+1000x20 20000+10x25
      - series: saga_broker_messages_total{job="saga-system/saga-operator", namespace="shop", connection="bus", topic="t", outcome="set_aside"}
        values: 0x30 1x15
    alert_rule_test:
      - {eval_time: 8m, alertname: SagaBrokerDisconnected}
      - {eval_time: 20m, alertname: SagaBrokerLagging}
      - {eval_time: 29m, alertname: SagaMessageSetAside}
      - eval_time: 12m
        alertname: SagaBrokerDisconnected
        exp_alerts:
          - exp_labels: {severity: critical, namespace: shop, connection: bus}
            exp_annotations:
              summary: A broker cannot be reached or read
              description: "See why with: kubectl get sagaconnection -n shop bus"
      - eval_time: 35m
        alertname: SagaBrokerLagging
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, connection: bus, topic: t}
            exp_annotations:
              summary: A subscription is more than five minutes behind
              description: Triggers and replies on t are late, so steps may time out.
      - eval_time: 35m
        alertname: SagaMessageSetAside
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, connection: bus, topic: t}
            exp_annotations:
              summary: A message could not be used
              description: "See why with: kubectl describe sagaconnection -n shop bus"

  - name: an archive that is away alerts, and then one that does not catch up
    interval: 1m
    input_series:
      - series: saga_archive_up{job="saga-system/saga-operator", instance="a"}
        values: 0x3 1 0x70 1x30 0 1x40
      - series: saga_archive_owed_runs{job="saga-system/saga-operator", instance="a"}
        values: 7x146
    alert_rule_test:
      - {eval_time: 8m, alertname: SagaArchiveDown}
      - {eval_time: 70m, alertname: SagaArchiveBehind}
      - eval_time: 11m
        alertname: SagaArchiveDown
        exp_alerts:
          - exp_labels: {severity: warning, job: saga-system/saga-operator}
            exp_annotations:
              summary: The saga operator cannot write to its archive
              description: Runs go on, but none can be deleted until it is stored. The operator's log says why.
      - eval_time: 140m
        alertname: SagaArchiveBehind
        exp_alerts:
          - exp_labels: {severity: warning, job: saga-system/saga-operator}
            exp_annotations:
              summary: Settled runs have been waiting for the archive for an hour
              description: The database answers, but is slow or refuses some. The operator's log says why.

  - name: the first event that is dropped alerts, for an hour
    interval: 1m
    input_series:
      - series: saga_events_dropped_total{job="saga-system/saga-operator", reason="invalid"}
        values: 0x5 1x80
      - series: saga_events_dropped_total{job="saga-system/saga-operator", reason="expired"}
        values: 0x86
    alert_rule_test:
      - {eval_time: 5m, alertname: SagaEventDropped}
      - eval_time: 7m
        alertname: SagaEventDropped
        exp_alerts:
          - exp_labels: {severity: warning, job: saga-system/saga-operator, reason: invalid}
            exp_annotations:
              summary: An event met a trigger and started no run
              description: "Find it with: kubectl get events -A --field-selector reason=EventDropped"
      - {eval_time: 70m, alertname: SagaEventDropped}

  - name: a skipped time alerts for an hour, unless its schedule was changed
    interval: 1m
    input_series:
      - series: saga_schedule_skips_total{job="saga-system/saga-operator", namespace="shop", saga="nightly", reason="Overlap"}
        values: 0x5 1x80
      - series: saga_schedule_skips_total{job="saga-system/saga-operator", namespace="shop", saga="nightly", reason="Changed"}
        values: 0x5 1x80
    alert_rule_test:
      - {eval_time: 5m, alertname: SagaScheduleSkipped}
      - eval_time: 7m
        alertname: SagaScheduleSkipped
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, saga: nightly, reason: Overlap}
            exp_annotations:
              summary: A scheduled time started no run
              description: "Find it with: kubectl get events -n shop --field-selector reason=ScheduleSkipped"
      - {eval_time: 70m, alertname: SagaScheduleSkipped}

  - name: a notification alerts when it is given up, or has failed for long
    interval: 1m
    input_series:
      - series: saga_notifications_total{job="saga-system/saga-operator", namespace="shop", saga="order", outcome="delivered"}
        values: 0+5x80
      - series: saga_notifications_total{job="saga-system/saga-operator", namespace="shop", saga="order", outcome="undelivered"}
        values: 0x5 1x80
      - series: saga_runs_notifications_failing{job="saga-system/saga-operator", namespace="shop", saga="order"}
        values: 1x10 0 1x20
    alert_rule_test:
      - {eval_time: 5m, alertname: SagaNotificationUndelivered}
      - eval_time: 7m
        alertname: SagaNotificationUndelivered
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, saga: order}
            exp_annotations:
              summary: Somebody was not told of a run
              description: "Find it with: kubectl get events -n shop --field-selector reason=NotificationUndelivered"
      - {eval_time: 20m, alertname: SagaNotificationsFailing}
      - eval_time: 28m
        alertname: SagaNotificationsFailing
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, saga: order}
            exp_annotations:
              summary: A receiver does not take its notifications
              description: They are tried for a day. `saga status` of a run of order says why they fail.

  - name: memory alerts when it stays over 80% of the chart's 1 GiB, and only the operator's
    interval: 1m
    input_series:
      - series: process_resident_memory_bytes{job="saga-system/saga-operator", instance="a"}
        values: 966367642x3 850000000x6 966367642x10 200000000x5
      - series: saga_operator_active{job="saga-system/saga-operator", instance="a"}
        values: 1x30
      - series: process_resident_memory_bytes{job="saga-system/saga-operator", instance="sidecar"}
        values: 4000000000x30
    alert_rule_test:
      - {eval_time: 3m, alertname: SagaOperatorMemoryHigh}
      - {eval_time: 10m, alertname: SagaOperatorMemoryHigh}
      - eval_time: 17m
        alertname: SagaOperatorMemoryHigh
        exp_alerts:
          - exp_labels: {severity: warning, job: saga-system/saga-operator, instance: a}
            exp_annotations:
              summary: The saga operator is near its memory limit
              description: >-
                a uses 90% of its limit, at which it is killed.
                Raise resources.limits.memory, or split the namespaces among installations.
      - {eval_time: 23m, alertname: SagaOperatorMemoryHigh}

  - name: runs and events count together against etcd's 2 GiB, once each, and through a hand-over
    interval: 1m
    input_series:
      # 30% and 30%, then 50% and 30%, then next to nothing.
      - series: saga_stored_bytes{job="saga-system/saga-operator", instance="a", kind="SagaRun"}
        values: 644245094x20 stale
      - series: saga_stored_bytes{job="saga-system/saga-operator", instance="a", kind="SagaEvent"}
        values: 644245094x20 stale
      - series: saga_stored_bytes{job="saga-system/saga-operator", instance="b", kind="SagaRun"}
        values: _x22 644245094x7 1073741824x9 1000x10
      - series: saga_stored_bytes{job="saga-system/saga-operator", instance="b", kind="SagaEvent"}
        values: _x22 644245094x27
      - series: saga_stored_bytes{job="another/installation", instance="z", kind="SagaRun"}
        values: 2000000000x50
    alert_rule_test:
      - {eval_time: 14m, alertname: SagaStorageHigh}
      - &high
        eval_time: 16m
        alertname: SagaStorageHigh
        exp_alerts:
          - exp_labels: {severity: warning, job: saga-system/saga-operator}
            exp_annotations:
              summary: Stored runs and events fill over half of etcd's quota
              description: They take 60% of it. Give definitions a ttl, shorten retention.events, or delete settled runs.
      - {<<: *high, eval_time: 21m}
      - {<<: *high, eval_time: 22m}
      - {eval_time: 29m, alertname: SagaStorageCritical}
      - eval_time: 36m
        alertname: SagaStorageCritical
        exp_alerts:
          - exp_labels: {severity: critical, job: saga-system/saga-operator}
            exp_annotations:
              summary: Stored runs and events are about to fill etcd
              description: They take 80% of its quota, at which the whole cluster refuses writes. Delete settled runs now.
      - {eval_time: 45m, alertname: SagaStorageHigh}
      - {eval_time: 45m, alertname: SagaStorageCritical}
