"""The parts of the operator's process that need no cluster."""

import asyncio
import json
import logging
import os
import sys
import time
from datetime import UTC, datetime
from types import SimpleNamespace

import aiohttp
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st
from prometheus_client import generate_latest

from saga_operator.api.runs import RunSpec, RunStatus
from saga_operator.cli import main
from saga_operator.engine.facts import Run
from saga_operator.kube import nesting
from saga_operator.kube.api import RUNS
from saga_operator.kube.client import path
from saga_operator.kube.connection import ConfigError
from saga_operator.kube.streams import Streams
from saga_operator.runtime.process import serve
from saga_operator.runtime.settings import Settings
from saga_operator.runtime.store.store import Store
from saga_operator.telemetry import health, logs, metrics
from saga_operator.telemetry.gauges import Gauges
from saga_operator.telemetry.health import Health
from tests.support.lab import sh

NOW = datetime(2030, 1, 1, tzinfo=UTC)
TRICKY = st.text('[]{}"\\,aé\n')


@settings(derandomize=True, max_examples=60, deadline=None)
@given(TRICKY, st.integers(201, 5000))
def test_only_what_lies_too_deep_is_cut(text, depth):
    word = json.dumps(text)
    data = f'[{word}, {f"[{word}," * depth}{{{word}: 1}}{"]" * depth}, {{"after": {word}}}]'.encode()
    before, deep, after = nesting.loads(data)
    assert (before, after) == (text, {"after": text})
    for _ in range(99):
        first, deep = deep
        assert first == text
    assert deep is None


def test_a_wide_object_is_not_cut():
    data = json.dumps([{"a": [[n]]} for n in range(1000)]).encode()
    assert nesting.loads(data) == json.loads(data)


def test_liveness_fails_only_for_a_lasting_problem_that_a_restart_may_mend():
    now = 0
    state = health.Health(lambda: now)
    state.fail("watch", "stalled")
    state.fail("lease", "forbidden", restart_may_help=False)
    now = health.PATIENCE
    state.fail("watch", "no answer")
    assert (state.not_ready(), state.not_live()) == (["watch: no answer", "lease: forbidden"], [])
    now += 1
    assert state.not_live() == ["watch: no answer"]
    state.ok("watch")
    assert (state.not_ready(), state.not_live()) == (["lease: forbidden"], [])


def test_labels_are_bounded_nothing_goes_uncounted_and_attention_keeps_its_name():
    def finished(number, phase="COMPLETED"):
        step = {"id": "a", "phase": "SUCCEEDED", "started_at": NOW, "finished_at": NOW}
        state = RunStatus(phase=phase, plan="p", started_at=NOW, finished_at=NOW, steps=[step])
        spec = RunSpec(saga_name=f"saga-{number}", saga_version="1")
        meters.count(Run("r", "ns", "u", NOW, spec), RunStatus(), state)
        meta = {"uid": str(number), "resourceVersion": "1", "creationTimestamp": NOW.isoformat()}
        store.runs.notice(
            RUNS.new("ns", f"r{number}", **meta)
            | {"spec": spec.model_dump(exclude_defaults=True), "status": state.stored()},
        )

    async def scrape():
        for number in range(999):
            finished(number)
        finished(999, "FAILED")
        return generate_latest(meters.registry).decode().splitlines()

    meters, store = metrics.Metrics(health.Health()), Store(None, Settings(), lambda: NOW)
    meters.gauges = Gauges(store, SimpleNamespace(has_listed=lambda *_: True))
    lines = asyncio.run(scrape())
    for name, most in (
        ("saga_runs", metrics.SAGAS),
        ("saga_runs_finished_total", metrics.SAGAS),
        ("saga_steps_total", metrics.STEPS),
    ):
        values = [float(line.split()[-1]) for line in lines if line.startswith(name + "{")]
        assert sum(values) == 1000
        assert len(values) <= most + 2
    assert 'saga_runs_needing_attention{namespace="ns",saga="saga-999"} 1.0' in lines


@pytest.mark.parametrize("style", ["text", "json"])
def test_a_users_text_cannot_forge_a_log_line(style, capsys, monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    monkeypatch.setattr(logging.root, "level", logging.root.level)
    logs.configure(style)
    logging.captureWarnings(False)
    logging.getLogger("x").warning("said: %s", "a\nb\x1b[2J", extra={"error": "c\r\nd\x1b\x9b"})
    line = capsys.readouterr().err.removesuffix("\n")
    assert line.isprintable()
    assert "said: a\\nb" in line


@pytest.mark.parametrize(
    ("variables", "wanted"),
    [
        ({}, False),
        ({"EXPORTER_OTLP_ENDPOINT": ""}, False),
        ({"EXPORTER_OTLP_TRACES_ENDPOINT": "http://127.0.0.1:1/v1/traces"}, True),
        ({"TRACES_EXPORTER": "otlp"}, True),
        ({"TRACES_EXPORTER": "none", "EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:1"}, False),
        ({"TRACES_EXPORTER": "otlp", "SDK_DISABLED": "TRUE"}, False),
        ({"TRACES_EXPORTER": "zipkin"}, "only otlp"),
        ({"TRACES_EXPORTER": "otlp", "EXPORTER_OTLP_PROTOCOL": "grpc"}, "only http/protobuf"),
        ({"EXPORTER_OTLP_ENDPOINT": "127.0.0.1:1"}, "must start with http"),
    ],
)
def test_the_standard_variables_switch_tracing(variables, wanted, monkeypatch):
    monkeypatch.setattr(os, "environ", {f"OTEL_{name}": value for name, value in variables.items()})
    if isinstance(wanted, str):
        with pytest.raises(ConfigError, match=wanted):
            serve.wants_traces()
    else:
        assert serve.wants_traces() is wanted


def test_opentelemetry_is_not_imported_unasked():
    sh(
        sys.executable,
        "-c",
        "import sys, saga_operator.runtime.process.serve; sys.exit('opentelemetry' in sys.modules)",
    )


@pytest.mark.parametrize(
    ("flag", "value"),
    [
        ("--listen", "8080"),
        ("--listen", ":70000"),
        ("--lease", "A/b"),
        ("-n", "team-*"),
        ("--allow-url", "example.com"),
    ],
)
def test_a_bad_flag_is_refused_by_name(flag, value, tmp_path):
    result = CliRunner().invoke(main, ["operator", "--kubeconfig", str(tmp_path / "none"), flag, value])
    assert result.exit_code == 2
    assert flag in result.output and f"{value!r} is not" in result.output


def test_a_watch_whose_session_is_closed_while_it_pauses_fails_as_kopf_expects():
    async def story():
        streams = Streams([(RUNS, None)], Health(), None)
        streams._watches[path(RUNS, None)].opened = time.monotonic()

        async def close_first(request, send):
            await request.session.close()
            return await send(request)

        session = aiohttp.ClientSession(middlewares=(close_first, streams))
        await session.get(f"http://127.0.0.1:1{path(RUNS, None)}?watch=true")

    with pytest.raises(RuntimeError, match="Session is closed"):
        asyncio.run(story())
