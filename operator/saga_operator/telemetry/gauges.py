"""The gauges of the active replica. They are read from the store at a scrape, so they cost a pass nothing."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from saga_operator.api.phases import Phase
from saga_operator.kube.api import EVENTS, RUNS, Kind
from saga_operator.runtime.store.store import Store
from saga_operator.runtime.store.sync import Sync
from saga_operator.telemetry.labels import SAGAS, UNDEFINED, Bound


def _family(name: str, text: str, labels: tuple[str, ...], counts: Counter[tuple[str, ...]]) -> Metric:
    family = GaugeMetricFamily(name, text, labels=labels)
    for values, count in counts.items():
        family.add_metric(values, count)
    return family


@dataclass(frozen=True)
class Gauges:
    store: Store
    sync: Sync

    def collect(self) -> Iterator[Metric]:
        queue = self.store.queue
        yield GaugeMetricFamily("saga_queue_depth", "Objects that are due for a pass.", queue.depth)
        yield GaugeMetricFamily("saga_queue_lag_seconds", "How long the oldest has been due.", queue.lag)
        yield from self._runs()
        yield from self._stored()
        yield from self._archive()
        yield from self._brokers()

    def _brokers(self) -> Iterator[Metric]:
        labels = ("namespace", "connection", "topic", "outcome")
        up = GaugeMetricFamily("saga_broker_connected", "1 while it is connected and reading.", labels=labels[:2])
        lag = GaugeMetricFamily("saga_broker_lag_messages", "Messages that wait to be read.", labels=labels[:3])
        read = CounterMetricFamily("saga_broker_messages", "Messages that were read.", labels=labels)
        for entry in self.store.connections.all():
            if isinstance(spec := entry.summary.spec, str) or spec.broker is None:
                continue
            link, name = self.store.brokers.links.get(entry.key), (entry.key.namespace, entry.key.name)
            up.add_metric(name, bool(link and link.broker and all(one.reading for one in link.subscriptions)))
            for one in link.subscriptions if link else ():
                if one.lag is not None:
                    lag.add_metric((*name, one.status.topic), one.lag)
                for outcome in ("stored", "repeated", "unused", "set_aside"):
                    read.add_metric((*name, one.status.topic, outcome), one.outcomes[outcome])
        yield from (up, lag, read)

    def _listed(self, kind: Kind) -> set[str | None]:
        """A count from half a list would be too low, and would end an alert. No count is honest."""
        return {scope for scope in self.store.settings.scopes if self.sync.has_listed(scope, kind)}

    def _runs(self) -> Iterator[Metric]:
        runs, listed = self.store.runs, self._listed(RUNS)
        found: Counter[tuple[bool, str, str, str]] = Counter(
            (True, namespace, run.saga if run.plans else UNDEFINED, run.phase)
            for namespace, _, run in runs.all_resting()
        )
        for entry in runs.all():
            run = entry.summary
            in_order = run.settled or run.phase != Phase.FAILED
            found[in_order, entry.key.namespace, run.saga if run.plans else UNDEFINED, run.phase or Phase.PENDING] += 1
        bound = Bound(SAGAS)
        by_phase: Counter[tuple[str, ...]] = Counter()
        waiting: Counter[tuple[str, ...]] = Counter()
        # Sorted, the sagas that need attention are first to get labels of their own.
        for (in_order, namespace, saga, phase), count in sorted(found.items()):
            if namespace in listed or None in listed:
                labels = bound(namespace, saga)
                by_phase[*labels, phase] += count
                waiting[labels] += 0 if in_order else count
        yield _family("saga_runs", "Runs that exist.", ("namespace", "saga", "phase"), by_phase)
        text = "FAILED runs that are not abandoned."
        yield _family("saga_runs_needing_attention", text, ("namespace", "saga"), waiting)
        approvals, failing = (Counter(dict.fromkeys(waiting, 0)) for _ in range(2))
        for entry in runs.all():
            run = entry.summary
            if (run.awaits_approval or run.notification_fails) and (entry.key.namespace in listed or None in listed):
                approvals[labels := bound(entry.key.namespace, run.saga)] += run.awaits_approval
                failing[labels] += run.notification_fails
        yield _family("saga_runs_awaiting_approval", "Runs that wait for approval.", ("namespace", "saga"), approvals)
        text = "Runs with a notification that has failed, and is being tried again."
        yield _family("saga_runs_notifications_failing", text, ("namespace", "saga"), failing)

    def _archive(self) -> Iterator[Metric]:
        runs = self.store.runs
        if archived := runs.archived:
            yield GaugeMetricFamily("saga_archive_up", "Whether the archive can be written to.", archived.up)
        if archived and self._listed(RUNS):
            owed = sum(archived.is_owed(run) for _, _, run in runs.all_resting())
            yield GaugeMetricFamily("saga_archive_owed_runs", "Settled runs that wait to be archived.", owed)

    def _stored(self) -> Iterator[Metric]:
        runs = self.store.runs
        sizes = {
            RUNS: [run.size for run in runs.all()] + [run.size for _, _, run in runs.all_resting()],
            EVENTS: [event.size for event in self.store.events.all()],
        }
        known = {(kind.name,): found for kind, found in sizes.items() if self._listed(kind)}
        objects: Counter[tuple[str, ...]] = Counter({kind: len(found) for kind, found in known.items()})
        yield _family("saga_stored_objects", "Runs and events that are stored.", ("kind",), objects)
        stored: Counter[tuple[str, ...]] = Counter({kind: sum(found) for kind, found in known.items()})
        yield _family("saga_stored_bytes", "Their size as JSON, without managedFields.", ("kind",), stored)
