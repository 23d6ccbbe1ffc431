"""Reads a Job and its pods: has the attempt ended, and how? No I/O."""

import re
from dataclasses import replace
from datetime import datetime

from saga_operator.api import limits, names, values
from saga_operator.api.codes import Code, SagaError
from saga_operator.api.values import Object
from saga_operator.executors.attempts import (
    STOPPED,
    Absent,
    Answered,
    Attempt,
    Broken,
    Impossible,
    NotStarted,
    Running,
    Stopping,
    Vanished,
)
from saga_operator.executors.job.driver.scripts import NO_PIPEFAIL
from saga_operator.executors.job.rules.pod_layout import READER
from saga_operator.executors.statuses import CANNOT_PULL, STARTING, condition, containers
from saga_operator.kube.api import annotation, deleting

# A label with the exit codes that mean success, such as 0.3. An earlier release's pod has none.
SUCCESS = f"{names.GROUP}/success"
# The reader prints this line before and after the output, and leaves it as its message to say that it does.
FRAME = "--saga-output--"


def _status(pod: Object, container: str) -> Object:
    return next((one for one in containers(pod) if one["name"] == container), {})


def _ended(pod: Object, container: str = names.STEP_CONTAINER) -> Object | None:
    ended: Object | None = _status(pod, container).get("state", {}).get("terminated")
    return ended


def _over(pod: Object) -> bool:
    # The API server binds no pod that is being deleted.
    unplaced = deleting(pod) and "nodeName" not in pod["spec"]
    return unplaced or pod.get("status", {}).get("phase") in ("Succeeded", "Failed")


def told_to_stop(obj: Object) -> bool:
    return bool(obj["spec"].get("activeDeadlineSeconds") == 1)


def is_large(pod: Object) -> bool:
    return any(container["name"] == READER for container in pod["spec"]["containers"])


def may_run(pod: Object) -> bool:
    return not (_over(pod) or (_ended(pod) and (not is_large(pod) or _ended(pod, READER))))


def lingers(pod: Object) -> bool:
    """The step is over, but another container, such as an injected one, keeps the pod alive."""
    states = [one.get("state", {}) for one in pod.get("status", {}).get("containerStatuses", [])]
    alive = not (_over(pod) or told_to_stop(pod) or deleting(pod)) and any("terminated" not in one for one in states)
    return alive and not may_run(pod)


def _orphaned(pod: Object) -> bool:
    """Its Node was deleted. The control plane has marked it failed, but no kubelet has seen it stop."""
    collected = condition(pod, "DisruptionTarget").get("reason") == "DeletionByPodGC"
    return collected and "nodeName" in pod["spec"] and not _ended(pod)


def job_ended(job: Object) -> bool:
    return bool(condition(job, "Failed") or condition(job, "Complete"))


def read_attempt(name: str, job: Object | None, pods: list[Object], last_seen: Object | None) -> Attempt:
    """`last_seen` is the final state of a pod that has been deleted."""
    no_more = job is None or job_ended(job) or annotation(job, names.FENCE)
    if not pods and last_seen and not may_run(last_seen) and (no_more or _orphaned(last_seen)):
        pods = [last_seen]
    if running := [pod for pod in pods if may_run(pod)]:
        if all(deleting(pod) or told_to_stop(pod) for pod in running):
            return Stopping(name, "Stopping", f"pod {running[0]['metadata']['name']}")
        return Running(name, *_why_waiting(running[0]))
    if orphan := next(filter(_orphaned, pods), None):
        # Deleting a Node says that its machine is gone. A kubelet that lives on gets the grace period to stop the pod.
        return Vanished(name, "NodeLost", f"node {orphan['spec']['nodeName']} was deleted")
    if pods:
        result = _result(name, max(pods, key=lambda pod: pod["metadata"]["creationTimestamp"]))
        if job and told_to_stop(job) and isinstance(result, Broken | NotStarted) and result.reason == "PodDeleted":
            # That is how a Job's deadline stops a pod with no node.
            result = replace(result, reason=STOPPED, message="the pod was stopped")
        restarted = _status(pods[0], names.STEP_CONTAINER).get("restartCount", 0) > 0
        if not (
            restarted or len(pods) > 1 or (last_seen and last_seen["metadata"]["uid"] != pods[0]["metadata"]["uid"])
        ):
            return result
        if isinstance(result, Answered):
            return replace(result, repeated=True)
        return Broken(name, result.reason, result.message)
    return _without_pod(name, job) if job else Absent(name)


def _without_pod(name: str, job: Object) -> Attempt:
    if fence := annotation(job, names.FENCE):
        return Vanished(name, "JobLost", f"Job {name} was not found", counts=fence == "seen")
    if not job_ended(job):
        stopping = told_to_stop(job) or deleting(job)
        return Stopping(name, "Stopping", f"Job {name}") if stopping else Running(name)
    if job["status"].get("failed") or job["status"].get("succeeded") or condition(job, "Complete"):
        return Vanished(name, "PodLost", f"the pod of Job {name} is gone")
    return NotStarted(name, STOPPED, "no pod was ever created")


def _why_waiting(pod: Object) -> tuple[str, str]:
    if unscheduled := condition(pod, "PodScheduled", "False"):
        return unscheduled.get("reason", "Unschedulable"), unscheduled.get("message", "")
    for container in containers(pod):
        waiting = container.get("state", {}).get("waiting", {})
        if waiting.get("reason") in CANNOT_PULL:
            return "ErrImagePull", f"cannot pull image {container['image']}"
        if waiting.get("reason", STARTING[0]) not in STARTING:
            return waiting["reason"], waiting.get("message", "")
    return "", ""


def has_started(pod: Object) -> bool:
    return bool({"running", "terminated"} & set(_status(pod, names.STEP_CONTAINER).get("state", {})))


def _result(name: str, pod: Object) -> Answered | Broken | NotStarted | Impossible:
    status, ended = pod["status"], _ended(pod)
    reason, message = status.get("reason", "PodFailed"), status.get("message", "the pod ended before the step did")
    if told_to_stop(pod):
        reason, message = STOPPED, "the pod was stopped"
    elif disruption := condition(pod, "DisruptionTarget"):
        reason, message = "Evicted", disruption.get("message", "")
    elif deleting(pod):
        reason, message = "PodDeleted", "the pod was deleted"
    if ended is None:
        refused = "reason" in status and not status.get("containerStatuses") and not told_to_stop(pod)
        never = "nodeName" not in pod["spec"] or (refused and status["reason"] != "DeadlineExceeded")
        if reason == "PodFailed":
            message = _failed_before_step(pod) or message
        return (NotStarted if never else Broken)(name, reason, message)
    if ended.get("reason") == "StartError":
        # The runtime quotes a variable that it cannot set, which may be a Secret's.
        why = re.sub(r"(?s)(environment variable|setenv)\b.*", r"\1 (a NUL in a value?)", ended.get("message", ""))
        return NotStarted(name, "StartError", why)
    if (ended["exitCode"], ended.get("message")) == NO_PIPEFAIL:
        why = "the script has a pipe, and no shell in its image has pipefail; add bash, or set job.pipefail: false"
        return Impossible(name, "NoPipefail", why)
    # An exit in answer to SIGTERM is not a result, whatever its code.
    if reason != "PodFailed":
        return Broken(name, reason, message)
    if ended.get("reason") in ("OOMKilled", "ContainerStatusUnknown"):
        return Broken(name, ended["reason"], f"exit {ended['exitCode']}")
    answer = Answered(name, code=ended["exitCode"])
    if is_large(pod) and answer.code == 0:
        if (_ended(pod, READER) or {}).get("exitCode") == 0:
            return answer
        return replace(answer, unusable=SagaError(Code.OUTPUT_INVALID, "job.large needs sh and head in the image"))
    # The kubelet cuts a message silently, so one that fills its share must be taken as cut.
    share = min(4096, 12288 // (len(pod["spec"]["containers"]) + len(pod["spec"]["initContainers"])))
    return with_output(answer, ended.get("message", "").encode(), share - 1)


def _failed_before_step(pod: Object) -> str | None:
    for container in pod["status"].get("initContainerStatuses", []):
        if code := container.get("state", {}).get("terminated", {}).get("exitCode"):
            return f"init container {container['name']} ended with exit {code}"
    return None


def with_output(answer: Answered, file: bytes, limit: int = limits.LARGE) -> Answered:
    """What is not a proper output is never quoted: it may be anything that the step had, a Secret too."""
    if len(file) > limit:
        hint = "; job.large allows more" if limit < limits.LARGE else ""
        return replace(answer, unusable=SagaError(Code.OUTPUT_TOO_LARGE, f"the output is over {limit:,} bytes{hint}"))
    try:
        output = values.parse(file) if file.strip() else {}
        if not isinstance(output, dict):
            raise values.BadValueError(f"it holds {'a list' if isinstance(output, list) else 'a single value'}")
    except values.BadValueError as error:
        return replace(answer, unusable=SagaError(Code.OUTPUT_INVALID, f"$SAGA_OUTPUT is not one JSON object: {error}"))
    return replace(answer, output=output)


def large_output(pod: Object, log: bytes) -> bytes | None:
    """The file that the reader printed, unless a part of its log is missing."""
    if not is_framed(pod):
        # An earlier release's. A part of an object is not JSON, but a log that was lost whole looks like no output.
        return log or None
    first, last = f"{FRAME}\n".encode(), f"\n{FRAME}\n".encode()
    file, end, _ = log.removeprefix(first).rpartition(last)
    return file if log.startswith(first) and end else None


def is_framed(pod: Object) -> bool:
    return written(pod, READER) == FRAME


def written(pod: Object, container: str = names.STEP_CONTAINER) -> str:
    return str((_ended(pod, container) or {}).get("message", ""))


def has_log(pod: Object) -> bool:
    return "containerID" in (_ended(pod) or {})


def succeeded(pod: Object, code: int) -> bool | None:
    """None if the pod does not say which codes mean success."""
    codes = pod["metadata"].get("labels", {}).get(SUCCESS)
    return str(code) in codes.split(".") if codes else None


def printed_at(pod: Object) -> datetime:
    return datetime.fromisoformat((_ended(pod, READER) or {})["finishedAt"])
