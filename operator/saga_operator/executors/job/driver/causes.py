"""Why a step failed: in its own words, or else by the end of its log, unless that could show a Secret."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta

from cachetools import FIFOCache

from saga_operator.api import names, values
from saga_operator.api.codes import Code, SagaError
from saga_operator.api.values import Object
from saga_operator.executors.attempts import Answered
from saga_operator.executors.job.driver import pods
from saga_operator.kube.api import PODS, ApiError, annotation
from saga_operator.kube.pod_logs import LOG_IS_GONE, holds_secret
from saga_operator.runtime.store.store import Store

_LINES = 100
# Seconds that reading may add to a failure.
_PATIENCE = 5
# A node that has used that time up is not asked again for this long.
_REST = timedelta(seconds=30)


def _logs_as_message(spec: Object) -> bool:
    """Earlier releases had the kubelet put the log where the output would be, and nothing says which it is."""
    (step,) = (
        one for one in spec.get("initContainers", []) + spec["containers"] if one["name"] == names.STEP_CONTAINER
    )
    return bool(step.get("terminationMessagePolicy") == "FallbackToLogsOnError")


def _is_own_error(attempt: Answered) -> bool:
    own = attempt.output or {}
    return bool(own.get("message")) and set(own) <= {"code", "message"}


def explained(attempt: Answered, pod: Object, spec: Object | None, log: str | None) -> Answered:
    """`pod` is as cached. `spec` and `log` are None if they could not be read."""
    written, secret = pods.written(pod), spec is None or holds_secret(spec)
    failed = pods.succeeded(pod, attempt.code) is False
    if spec and _logs_as_message(spec):
        failed = True
        if log is None or written.strip() in log or (secret and log.count("\n") >= _LINES - 1):
            attempt = replace(attempt, output=None)
    elif spec is None and not failed and attempt.output:
        lost = SagaError(Code.OUTPUT_INVALID, "the pod is gone, so its output cannot be told from its log")
        attempt = replace(attempt, output=None, unusable=lost)
    where = f"see `saga logs {annotation(pod, names.RUN_NAME)} --step {pod['metadata']['labels'][names.STEP]}`"
    if spec and secret:
        cause = f"its pod holds a Secret or a token, so the log is not copied here; {where}"
    elif log and log.strip():
        cause = log[-2_000:]
    elif spec and written.strip() and not written.lstrip().startswith(("{", "[")):
        cause = written
    else:
        cause = f"its log could not be read; {where}" if log is None else ""
    own = attempt.output or {}
    if failed and cause and own.get("message") and not _is_own_error(attempt):
        # This may be an ordinary output that happens to have a `message`.
        both = values.clip(values.as_text(own["message"]), 100), values.clip(cause, 200, keep_end=True)
        attempt = replace(attempt, output=own | {"message": "; ".join(both)})
    return replace(attempt, message=cause)


class Causes:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._silent: FIFOCache[str, datetime] = FIFOCache(1_000)

    async def explain(self, attempt: Answered, pod: Object) -> Answered:
        """It changes only what the error will say."""
        known = pods.succeeded(pod, attempt.code)
        if known or (known is None and attempt.code == 0) or (known is False and _is_own_error(attempt)):
            return attempt
        meta, node = pod["metadata"], pod["spec"].get("nodeName", "")
        # Only the spec tells whether an earlier release's pod left its output or its log, so that read must not fail.
        spec, log = await self._spec(pod) if known is None else None, None
        try:
            async with asyncio.timeout(_PATIENCE):
                with suppress(ApiError):
                    spec = spec or await self._spec(pod)
                    resting = node in self._silent and self._store.now() - self._silent[node] < _REST
                    if spec and not resting and (_logs_as_message(spec) or not holds_secret(spec)):
                        log = await self._tail(meta["namespace"], meta["name"])
        except TimeoutError:
            self._silent[node] = self._store.now()
        return explained(attempt, pod, spec, log)

    async def _spec(self, pod: Object) -> Object | None:
        meta = pod["metadata"]
        whole = await self._store.cluster.get(PODS, meta["namespace"], meta["name"]) if pods.has_log(pod) else None
        return whole["spec"] if whole and whole["metadata"]["uid"] == meta["uid"] else None

    async def _tail(self, namespace: str, pod: str) -> str | None:
        tail = await self._store.cluster.log(namespace, pod, names.STEP_CONTAINER, lines=_LINES)
        return None if tail.startswith(LOG_IS_GONE) else tail.decode(errors="replace")
