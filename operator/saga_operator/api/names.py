"""Every name, label and ID that is derived from another."""

import hashlib
import re
from datetime import UTC, datetime

from saga_operator.api.values import Object, compact

GROUP = "sagaoperator.dev"
VERSION = "v1alpha1"
API_VERSION = f"{GROUP}/{VERSION}"

FINALIZER = f"{GROUP}/settle"
# Apart from the other, since a notification holds back only the clean-up.
NOTIFY_FINALIZER = f"{GROUP}/notify"
# With an archive, until the run is stored there.
ARCHIVE_FINALIZER = f"{GROUP}/archive"
# An annotation: which archive holds the run, and in what state.
ARCHIVED = f"{GROUP}/archived"
STARTED_UID = f"{GROUP}/started-uid"
HTTP_SECRET = f"{GROUP}/http"

# On a triggered run whose usual name another run had taken: that name.
DISPLACED = f"{GROUP}/displaced-from"
# On a schedule's Lease: a label, and the annotation that holds its record.
SCHEDULE = f"{GROUP}/schedule"
# On the actions that one command has made for many runs.
BATCH = f"{GROUP}/batch"
# The label of a namespace in which `saga test` may cause faults.
TEST = f"{GROUP}/test"
# Annotations on a run under test: how far the operator has got, and the pause that the tester has ended.
TEST_PROGRESS, TEST_PROBED = f"{GROUP}/test-progress", f"{GROUP}/test-probed"

# On an object that a Kubernetes step made: the command's ID.
CREATED_BY = f"{GROUP}/created-by"
# The field manager of those steps.
MANAGER = "saga-operator"
TRACE_ID = "trace-id"
PARENT_TRACE_ID = "parent-trace-id"
# On a branch, a list or an item: which of those it is.
PART = f"{GROUP}/part"
# On Jobs and pods.
RUN_UID = f"{GROUP}/run-uid"
RUN_NAME = f"{GROUP}/run"  # an annotation: a run's name may not fit in a label
STEP = f"{GROUP}/step"
ITERATION = f"{GROUP}/iteration"
DIRECTION = f"{GROUP}/direction"
ATTEMPT = f"{GROUP}/attempt"
FENCE = f"{GROUP}/fence"  # an annotation on a Job that only holds its name
HAS_SECRET = f"{GROUP}/has-secret"  # an annotation on a Job, while the Secret of its name may be there
STEP_CONTAINER = "step"
# The `started_by` of a scheduled run. Kubernetes keeps such names from people.
SCHEDULER = "system:saga-operator:schedule"


def digest(*parts: object) -> str:
    return hashlib.sha256(compact(parts).encode()).hexdigest()


def slug(text: str, length: int) -> str:
    return re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")[:length].rstrip("-")


def _joined(*parts: str) -> str:
    return "-".join(filter(None, parts))


def trace_id(uid: str) -> str:
    return uid.replace("-", "")


def is_trace_id(word: str) -> bool:
    return bool(re.fullmatch(r"[0-9a-f]{32}", word))


def is_name(word: str) -> bool:
    return len(word) <= 253 and bool(re.fullmatch(r"[a-z0-9]([-a-z0-9.]*[a-z0-9])?", word))


def run_trace_id(uid: str, child_key: str | None) -> str:
    return child_key[:32] if child_key else trace_id(uid)


def saga_id(saga: str, run: str, trigger_key: str | None) -> str:
    return f"{saga}:{run if trigger_key is None else trigger_key}"


def run_url(ui: str, namespace: str, run: str) -> str:
    return f"{ui.rstrip('/')}/runs/{namespace}/{run}"


def command_id(saga_id: str, trace: str, step: str, iteration: int, direction: str, redo: int = 0) -> str:
    return digest(saga_id, trace, step, iteration, direction, redo)[:32]


def span_id(command: str) -> str:
    return command[:16]


def attempt_name(run: str, step: str, direction: str, command: str, attempt: int) -> str:
    """A Job's name: readable at the front, unique at the back, at most 63 characters."""
    word = "" if direction == "forward" else direction
    return _joined(slug(run, 19), slug(step, 16), word, command[:12], str(attempt))


def child_key(parent_trace: str, step: str, item_id: str, redo: int = 0) -> str:
    # A step id holds no "#", so a second child of one item collides with no first child.
    spawn = f"{step}#{redo}" if redo else step
    return hashlib.sha256(f"{parent_trace}:{spawn}:{item_id}".encode()).hexdigest()


def child_name(parent: str, item_id: str, key: str) -> str:
    return _joined(slug(parent, 28), slug(item_id, 20), key[:12])


def triggered_run_name(saga: str, key: str) -> str:
    return _joined(slug(saga, 24), slug(key, 20), digest(saga, key)[:16])


def scheduled_run_name(saga: str, time: datetime) -> str:
    """In UTC, where no time comes twice."""
    short = slug(saga, 40)
    return _joined(short, "" if short == saga else digest(saga)[:6], f"{time.astimezone(UTC):%Y%m%d-%H%M}")


def schedule_name(saga: str) -> str:
    return _joined("saga-schedule", slug(saga, 30), digest(saga)[:16])


def displaced_run_name(usual: str, occupant_uid: str) -> str:
    return _joined(slug(usual, 50), digest(usual, occupant_uid)[:12])


def event_identity(source: str, event_id: str) -> str:
    return digest(source, event_id)[:24]


def event_name(source: str, event_id: str) -> str:
    return f"event-{event_identity(source, event_id)}"


def event_copy_name(spec: Object) -> str:
    """For an event whose source and id are taken. Equal events share it, if their values are normal."""
    return f"{event_name(spec['source'], spec['id'])}-{digest(sorted(spec.items()))[:12]}"


def lock_name(key: str) -> str:
    return _joined("saga-lock", slug(key, 30), digest(key)[:20])


def env_name(binding: str) -> str:
    return "SAGA_IN_" + binding.upper().replace("-", "_")


def version_of(run: Object) -> str | None:
    """The version that a run names, or else has taken."""
    found: str | None = run["spec"].get("saga_version") or run.get("status", {}).get("saga_version")
    return found


def version_order(version: str) -> tuple[object, ...]:
    """Sort key by which 1.9.0 < 1.10.0-rc.1 < 1.10.0."""

    def natural(text: str) -> list[tuple[int, int, str]]:
        return [(1, int(part), "") if part.isdigit() else (0, 0, part) for part in re.findall(r"\d+|[A-Za-z]+", text)]

    release, _, pre = version.removeprefix("v").partition("+")[0].partition("-")
    return natural(release), not pre, natural(pre), version
