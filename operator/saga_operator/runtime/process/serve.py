"""The operator as a process."""

import asyncio
import gc
import logging
import os
import signal
from collections.abc import Coroutine
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from saga_operator.archive.database import Database
from saga_operator.kube.client import Client
from saga_operator.kube.connection import ConfigError, Connection
from saga_operator.kube.watches import Watches
from saga_operator.runtime.controller import Controller
from saga_operator.runtime.process import endpoints, preflight
from saga_operator.runtime.process.lease import Elector
from saga_operator.runtime.runs.archiving import Archiver
from saga_operator.runtime.runs.reconcile import Listener
from saga_operator.runtime.settings import Settings
from saga_operator.telemetry import logs
from saga_operator.telemetry.gauges import Gauges
from saga_operator.telemetry.health import Health
from saga_operator.telemetry.metrics import Metrics

log = logging.getLogger(__name__)


def _now() -> datetime:
    return datetime.now(UTC)


def wants_traces() -> bool:
    """By OpenTelemetry's own variables. Its SDK is not even imported otherwise."""

    def setting(*names: str) -> str:
        return next(filter(None, (os.environ.get(f"OTEL_{name}", "").strip().lower() for name in names)), "")

    exporter = setting("TRACES_EXPORTER")
    endpoint = setting("EXPORTER_OTLP_TRACES_ENDPOINT", "EXPORTER_OTLP_ENDPOINT")
    if setting("SDK_DISABLED") == "true" or exporter == "none" or not (exporter or endpoint):
        return False
    if exporter not in ("", "otlp"):
        raise ConfigError(f"OTEL_TRACES_EXPORTER is {exporter!r}, and only otlp and none are supported")
    if (protocol := setting("EXPORTER_OTLP_TRACES_PROTOCOL", "EXPORTER_OTLP_PROTOCOL")) not in ("", "http/protobuf"):
        raise ConfigError(f"the OTLP protocol is set to {protocol!r}, and only http/protobuf is supported")
    if endpoint and not endpoint.startswith(("http://", "https://")):
        raise ConfigError("the OTLP endpoint must start with http:// or https://")
    return True


async def _race(*jobs: Coroutine[Any, Any, object]) -> None:
    """Runs until one job ends, and returns only once the others have stopped."""
    tasks = [asyncio.create_task(job) for job in jobs]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    for task in done:
        task.result()


@dataclass
class _Replica:
    connection: Connection
    client: Client
    settings: Settings
    health: Health
    metrics: Metrics
    listeners: list[Listener]
    database: Database | None
    stop: asyncio.Event = field(default_factory=asyncio.Event)
    hurry: asyncio.Event = field(default_factory=asyncio.Event)
    active: Controller | None = None

    def take_signals(self) -> None:
        for signum in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(signum, self._signalled)

    def _signalled(self) -> None:
        (self.hurry if self.stop.is_set() else self.stop).set()

    async def stopped(self) -> None:
        """Returns after a signal, once the requests in flight have their answers. A second signal does not wait."""
        await self.stop.wait()
        if self.active:
            log.info("stopping once the requests in flight are answered")
            await _race(self.active.drain(), self.hurry.wait())

    async def run(self, lease: str | None) -> None:
        await preflight.wait_for_crds(self.client, self.health)
        if lease is None:
            await self._work()
            return
        elector = Elector(self.client, self.connection.namespace, lease, self.health)
        try:
            while True:
                log.info("standing by", extra={"identity": elector.identity})
                await elector.acquire()
                await _race(self._work(), elector.hold())
                log.warning("lost the Lease")
        finally:
            await elector.release()

    async def _work(self) -> None:
        """One term as the active replica. It starts from nothing: what an earlier term knew may be stale."""
        controller = Controller(self.client, self.settings, _now)
        controller.runs.listeners += self.listeners
        controller.drops.listeners.append(self.metrics.count_drop)
        controller.schedules.listeners.append(self.metrics.count_skip)
        controller.catalog_listeners.append(self.metrics.expect)
        kinds = {kind: table.labels for kind, table in controller.store.tables.items()}
        namespaces = self.settings.namespaces
        watches = Watches(self.connection, kinds, namespaces, controller.sync, self.health, self.take_signals)
        self.active, self.metrics.gauges = controller, Gauges(controller.store, controller.sync)
        jobs = [controller.run(), watches.run(), controller.store.keys.guard()]
        if self.database:
            archiver = Archiver(controller.store, controller.sync, self.client, self.database)
            controller.runs.settling.archiver = archiver
            controller.runs.listeners.append(archiver.hear)
            jobs += archiver.tasks()
        log.info("started")
        try:
            await _race(*jobs)
        finally:
            self.metrics.gauges = self.active = None


async def serve(
    connection: Connection,
    settings: Settings,
    lease: str | None = None,
    listen: tuple[str, int] | None = None,
    database: Database | None = None,
) -> None:
    """Runs until SIGTERM or SIGINT. Raises ConfigError if it cannot start."""
    # Nearly all garbage goes by its count of references, and what is imported is never garbage.
    gc.freeze()
    gc.set_threshold(10_000)
    health = Health()
    metrics = Metrics(health)
    async with AsyncExitStack() as stack:
        listeners: list[Listener] = [logs.tell, metrics.count]
        if wants_traces():
            from saga_operator.telemetry.tracing import exporting

            listeners.append(stack.enter_context(exporting()))
        client = await stack.enter_async_context(Client(connection, metrics.count_request))
        if database:
            await stack.enter_async_context(database)
        replica = _Replica(connection, client, settings, health, metrics, listeners, database)
        replica.take_signals()
        if listen:
            await stack.enter_async_context(endpoints.listening(*listen, health, metrics))
        await _race(replica.run(lease), replica.stopped())
    log.info("stopped")
