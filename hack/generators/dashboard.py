"""The Grafana dashboard."""

import json

SOURCE = {"type": "prometheus", "uid": "${datasource}"}
OPERATOR = '{job=~"$job"}'
SAGA = '{job=~"$job", namespace=~"$namespace", saga=~"$saga"}'


def per_second(metric, by, selector=SAGA):
    return f"sum by ({by}) (rate({metric}{selector}[$__rate_interval]))"


def p95(metric, by):
    return f"histogram_quantile(0.95, {per_second(f'{metric}_bucket', f'le, {by}')})"


def stored(metric):
    return f"sum by (kind) (max by (job, kind) ({metric}{OPERATOR}))"


OURS = f" and on (instance) saga_operator_active{OPERATOR}"
OPEN = SAGA[:-1] + ', phase=~"PENDING|RUNNING|COMPENSATING"}'
# Title, unit and query.
STATS = [
    ("Runs that need attention", "none", f"sum(saga_runs_needing_attention{SAGA})"),
    ("Runs under way", "none", f"sum(saga_runs{OPEN}) or 0 * sum(saga_runs{SAGA})"),
    ("Runs let go", "none", f"round(sum(increase(saga_runs_let_go_total{OPERATOR}[$__range])))"),
    ("Active replicas", "none", f"sum(saga_operator_active{OPERATOR})"),
]
# Title, unit, query and legend.
GRAPHS = [
    ("Runs by phase", "none", f"sum by (phase) (saga_runs{SAGA})", "{{phase}}"),
    ("Runs that end", "ops", per_second("saga_runs_finished_total", "saga, phase"), "{{saga}} {{phase}}"),
    ("Run duration, 95th percentile", "s", p95("saga_run_duration_seconds", "saga"), "{{saga}}"),
    ("Steps that end", "ops", per_second("saga_steps_total", "step, outcome"), "{{step}} {{outcome}}"),
    ("Step duration, 95th percentile", "s", p95("saga_step_duration_seconds", "saga, step"), "{{saga}} {{step}}"),
    ("Compensations that end", "ops", per_second("saga_compensations_total", "step, outcome"), "{{step}} {{outcome}}"),
    (
        "Compensation duration, 95th percentile",
        "s",
        p95("saga_compensation_duration_seconds", "saga, step"),
        "{{saga}} {{step}}",
    ),
    ("Events dropped", "ops", per_second("saga_events_dropped_total", "reason", OPERATOR), "{{reason}}"),
    ("Scheduled times skipped", "ops", per_second("saga_schedule_skips_total", "reason"), "{{reason}}"),
    ("Runs awaiting approval", "none", f"sum by (saga) (saga_runs_awaiting_approval{SAGA})", "{{saga}}"),
    ("Notifications", "ops", per_second("saga_notifications_total", "outcome"), "{{outcome}}"),
    ("Failing notifications", "none", f"sum by (saga) (saga_runs_notifications_failing{SAGA})", "{{saga}}"),
    (
        "Broker lag",
        "none",
        f"max by (connection, topic) (saga_broker_lag_messages{OPERATOR})",
        "{{connection}} {{topic}}",
    ),
    ("Messages read", "ops", per_second("saga_broker_messages_total", "outcome", OPERATOR), "{{outcome}}"),
    ("Queue depth", "none", f"max by (job) (saga_queue_depth{OPERATOR})", "{{job}}"),
    ("Queue lag", "s", f"max by (job) (saga_queue_lag_seconds{OPERATOR})", "{{job}}"),
    ("API requests", "reqps", per_second("saga_api_requests_total", "code", OPERATOR), "{{code}}"),
    ("CPU", "percentunit", f"rate(process_cpu_seconds_total{OPERATOR}[$__rate_interval]){OURS}", "{{instance}}"),
    ("Memory", "bytes", f"process_resident_memory_bytes{OPERATOR}{OURS}", "{{instance}}"),
    ("Stored objects", "none", stored("saga_stored_objects"), "{{kind}}"),
    ("Stored bytes", "bytes", stored("saga_stored_bytes"), "{{kind}}"),
]


def panel(kind, place, title, unit, query, legend=""):
    return {
        "type": kind,
        "title": title,
        "datasource": SOURCE,
        "gridPos": dict(zip("xywh", place, strict=True)),
        "fieldConfig": {"defaults": {"unit": unit}, "overrides": []},
        "targets": [{"refId": "A", "expr": query, "legendFormat": legend}],
    }


def variable(name, metric):
    query = f"label_values({metric}, {name})"
    choice = {"multi": True, "includeAll": True, "allValue": ".*", "refresh": 2}
    return {"name": name, "type": "query", "datasource": SOURCE, "query": query} | choice


def files():
    panels = [panel("stat", (6 * index, 0, 6, 4), *stat) for index, stat in enumerate(STATS)]
    panels += [
        panel("timeseries", (8 * (index % 3), 4 + 8 * (index // 3), 8, 8), *graph) for index, graph in enumerate(GRAPHS)
    ]
    variables = [
        {"name": "datasource", "type": "datasource", "query": "prometheus"},
        variable("job", "saga_operator_active"),
        variable("namespace", "saga_runs"),
        variable("saga", 'saga_runs{namespace=~"$namespace"}'),
    ]
    dashboard = {
        "uid": "saga-operator",
        "title": "Sagas",
        "schemaVersion": 39,
        "refresh": "30s",
        "time": {"from": "now-6h", "to": "now"},
        "templating": {"list": variables},
        "panels": [{"id": number} | one for number, one in enumerate(panels, 1)],
    }
    yield "charts/saga-operator/files/dashboard.json", json.dumps(dashboard, indent=1) + "\n"
