"""Makes the archive's copy of a step's log."""

import re
from dataclasses import replace
from datetime import datetime

from saga_operator.api import names
from saga_operator.api.values import Object, clip
from saga_operator.archive.writing import StepLog
from saga_operator.kube.api import ApiError
from saga_operator.kube.client import Client
from saga_operator.kube.pod_logs import holds_secret, log_end

# Bytes, of each attempt.
LIMIT = 1_000_000


def step_state(pod: Object) -> Object:
    """That of its step's container."""
    status = pod.get("status", {})
    containers = status.get("containerStatuses", []) + status.get("initContainerStatuses", [])
    return next((one.get("state", {}) for one in containers if one["name"] == names.STEP_CONTAINER), {})


async def copy_of(client: Client, pod: Object, run_created: datetime, *, last_try: bool) -> StepLog | None:
    """None if it is no step's pod. Raises ApiError if a later try may do better, unless this is the `last_try`."""
    meta, labels = pod["metadata"], pod["metadata"]["labels"]
    step, iteration, direction, attempt = (
        labels.get(name, "") for name in (names.STEP, names.ITERATION, names.DIRECTION, names.ATTEMPT)
    )
    if not all(re.fullmatch("[0-9]{1,9}", number) for number in (iteration, attempt)):
        return None
    where = meta["uid"], meta["namespace"], meta["name"], labels[names.RUN_UID], run_created
    log = StepLog(*where, step, int(iteration), direction, int(attempt))
    if holds_secret(pod["spec"]):
        return replace(log, missing="its pod held a Secret or a token, so it was not archived")
    try:
        text, left_out = await log_end(client, pod, names.STEP_CONTAINER, LIMIT)
    except ApiError as error:
        if error.status not in (400, 404) and not last_try:
            raise
        why = clip(error.message).encode("ascii", "replace").decode().replace("\0", "?")
        return replace(log, missing=f"it could not be read for the archive: {why}")
    return replace(log, log=text, left_out=left_out)
