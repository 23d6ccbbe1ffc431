"""Reads the output of a `job.large` step, which comes through the log of a container of its own."""

from saga_operator.api.values import Object
from saga_operator.executors.attempts import Answered, Attempt, Broken, Running, Vanished
from saga_operator.executors.job.driver import pods
from saga_operator.executors.job.rules.pod_layout import READER
from saga_operator.kube.api import ApiError
from saga_operator.kube.pod_logs import LOG_IS_GONE
from saga_operator.runtime.store.queue import Key
from saga_operator.runtime.store.store import Store

# How long it is waited for: from a node that does not answer, and in a log that is not whole.
_NODE_WAIT, _LOG_WAIT = 120, 5


async def read_large(store: Store, run: Key, attempt: Answered, pod: Object) -> Attempt:
    meta = pod["metadata"]
    age = (store.now() - pods.printed_at(pod)).total_seconds()
    try:
        log = await store.cluster.log(meta["namespace"], meta["name"], READER)
    except ApiError as error:
        why, wait = error.message, 0 if error.status in (400, 404) else _NODE_WAIT
    else:
        if log.startswith(LOG_IS_GONE):
            return Broken(attempt.name, "OutputLost", "the pod's log is gone")
        if (file := pods.large_output(pod, log)) is not None:
            return pods.with_output(attempt, file)
        why, wait = "the log that carries the output is not whole", _LOG_WAIT
        if not pods.is_framed(pod):
            # It may well have had none, so asking again does not count as an attempt.
            return Vanished(attempt.name, "OutputLost", why, counts=False)
    if not wait or age >= wait:
        return Broken(attempt.name, "OutputLost", why)
    store.queue.add(run, max(0.1, age / 8))
    return Running(attempt.name, "ReadingOutput", why)
