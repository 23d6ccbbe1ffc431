# templates/monitoring.yaml fills in three words:
#   SELECTOR      the label matchers that pick one installation's metrics
#   MEMORY_LIMIT  the operator's, in bytes; with none, the rule that needs it is left out
#   ETCD_QUOTA    in bytes
groups:
  - name: saga-operator
    rules:
      - alert: SagaRunNeedsAttention
        # The look back carries the alert over a restart or hand-over, when the gauge is missing for a moment.
        expr: max by (namespace, saga) (max_over_time(saga_runs_needing_attention{SELECTOR}[3m])) > 0
        labels: {severity: critical}
        annotations:
          summary: A saga has stopped, and its effects may remain
          description: >-
            {{ $value }} run(s) of {{ $labels.saga }} in {{ $labels.namespace }} are FAILED.
            Find them with: saga list -n {{ $labels.namespace }} --phase FAILED
      - alert: SagaRunLetGo
        expr: sum by (job) (increase(saga_runs_let_go_total{SELECTOR}[1h])) > 0
        labels: {severity: critical}
        annotations:
          summary: A namespace was deleted with sagas that were not undone
          description: Their effects may remain. The operator's log names each run, with the code NAMESPACE_TERMINATING.
      - alert: SagaEventDropped
        expr: sum by (job, reason) (increase(saga_events_dropped_total{SELECTOR}[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: An event met a trigger and started no run
          description: "Find it with: kubectl get events -A --field-selector reason=EventDropped"
      - alert: SagaScheduleSkipped
        expr: sum by (namespace, saga, reason) (increase(saga_schedule_skips_total{reason!="Changed", SELECTOR}[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: A scheduled time started no run
          description: >-
            Find it with: kubectl get events -n {{ $labels.namespace }} --field-selector reason=ScheduleSkipped
      - alert: SagaNotificationUndelivered
        expr: sum by (namespace, saga) (increase(saga_notifications_total{outcome="undelivered", SELECTOR}[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: Somebody was not told of a run
          description: >-
            Find it with: kubectl get events -n {{ $labels.namespace }} --field-selector reason=NotificationUndelivered
      - alert: SagaNotificationsFailing
        expr: max by (namespace, saga) (saga_runs_notifications_failing{SELECTOR}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A receiver does not take its notifications
          description: They are tried for a day. `saga status` of a run of {{ $labels.saga }} says why they fail.
      - alert: SagaOperatorDown
        # Both halves keep `job`, so it is one alert throughout, and another installation's is another.
        expr: max by (job) (saga_operator_active{SELECTOR}) == 0 or absent(saga_operator_active{SELECTOR})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica of the saga operator is active
          description: No run moves, none is undone, and the other alerts are blind.
      - alert: SagaOperatorNotReady
        expr: saga_operator_ready{SELECTOR} == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A replica of the saga operator is not ready
          description: The log and /readyz of {{ $labels.instance }} say why.
      - alert: SagaOperatorLagging
        expr: max by (job) (saga_queue_lag_seconds{SELECTOR}) > 60
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The saga operator is not keeping up
          description: Runs wait more than a minute for their turn. Give it more CPU, or split the namespaces among installations.
      - alert: SagaBrokerDisconnected
        expr: max by (namespace, connection) (saga_broker_connected{SELECTOR}) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A broker cannot be reached or read
          description: "See why with: kubectl get sagaconnection -n {{ $labels.namespace }} {{ $labels.connection }}"
      - alert: SagaBrokerLagging
        # What waited five minutes ago is more than all that has been read since.
        expr: >-
          max by (namespace, connection, topic) (saga_broker_lag_messages{SELECTOR} offset 5m)
          > sum by (namespace, connection, topic) (increase(saga_broker_messages_total{SELECTOR}[5m]))
          and max by (namespace, connection, topic) (saga_broker_lag_messages{SELECTOR}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A subscription is more than five minutes behind
          description: Triggers and replies on {{ $labels.topic }} are late, so steps may time out.
      - alert: SagaMessageSetAside
        expr: >-
          sum by (namespace, connection, topic) (increase(saga_broker_messages_total{outcome="set_aside",SELECTOR}[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: A message could not be used
          description: "See why with: kubectl describe sagaconnection -n {{ $labels.namespace }} {{ $labels.connection }}"
      - alert: SagaArchiveDown
        expr: max by (job) (saga_archive_up{SELECTOR}) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The saga operator cannot write to its archive
          description: Runs go on, but none can be deleted until it is stored. The operator's log says why.
      - alert: SagaArchiveBehind
        # A database that answers, but fails each write, is up now and then.
        expr: >-
          max by (job) (saga_archive_owed_runs{SELECTOR}) > 0
          and max by (job) (max_over_time(saga_archive_up{SELECTOR}[10m])) == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Settled runs have been waiting for the archive for an hour
          description: The database answers, but is slow or refuses some. The operator's log says why.
      - alert: SagaOperatorMemoryHigh
        # Any process may export this metric; the second half keeps to the operator's.
        expr: >-
          process_resident_memory_bytes{SELECTOR} / MEMORY_LIMIT > 0.8
          and on (job, instance) saga_operator_active{SELECTOR}
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The saga operator is near its memory limit
          description: >-
            {{ $labels.instance }} uses {{ $value | humanizePercentage }} of its limit, at which it is killed.
            Raise resources.limits.memory, or split the namespaces among installations.
      # etcd also holds every other object, and each earlier version until it is compacted, so these fire early.
      # `max` counts an object once while two replicas report it, and the look back bridges a hand-over.
      - alert: SagaStorageHigh
        expr: sum by (job) (max by (job, kind) (max_over_time(saga_stored_bytes{SELECTOR}[3m]))) / ETCD_QUOTA > 0.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Stored runs and events fill over half of etcd's quota
          description: >-
            They take {{ $value | humanizePercentage }} of it. Give definitions a ttl, shorten retention.events,
            or delete settled runs.
      - alert: SagaStorageCritical
        expr: sum by (job) (max by (job, kind) (max_over_time(saga_stored_bytes{SELECTOR}[3m]))) / ETCD_QUOTA > 0.75
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Stored runs and events are about to fill etcd
          description: >-
            They take {{ $value | humanizePercentage }} of its quota, at which the whole cluster refuses writes.
            Delete settled runs now.
