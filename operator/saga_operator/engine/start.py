"""From a new object to a running saga: identity, the plan, the input and the lock."""

from datetime import timedelta

from saga_operator.api import limits, names, runs, values
from saga_operator.api.base import seconds
from saga_operator.api.codes import Code, Error, SagaError
from saga_operator.api.phases import Phase
from saga_operator.api.runs import Course, LockClaim
from saga_operator.engine.facts import Run
from saga_operator.engine.passes import Pass, error
from saga_operator.expressions import bindings
from saga_operator.plan import inputs


def trace_id(run: Run) -> str:
    return run.spec.trace_id(run.uid)


def identify(this: Pass) -> None:
    state, run = this.state, this.facts.run
    state.format, state.phase, state.started_at = runs.FORMAT, Phase.PENDING, this.now
    state.saga_id = names.saga_id(run.spec.saga_name, run.name, run.spec.trigger.key if run.spec.trigger else None)
    state.trace_id = trace_id(run)
    state.parent_trace_id = run.spec.parent.trace_id if run.spec.parent else None


def refuse_oversized(this: Pass) -> None:
    """Without waiting for its definition, as it could not even record that it waits."""
    size = values.size(this.facts.run.spec.input)
    this.unwind(error(Code.INPUT_TOO_LARGE, f"spec.input is {size:,} bytes and the limit is {limits.RUN_INPUT:,}"))


def wait_for_definition(this: Pass) -> None:
    assert this.state.started_at
    if this.reached(this.state.started_at + timedelta(seconds=this.facts.policy.definition_wait)):
        this.unwind(error(Code.DEFINITION_NOT_READY, this.facts.unready))
    else:
        this.wait(None, "DefinitionNotReady", this.facts.unready)


def start(this: Pass) -> None:
    state = this.state
    if state.plan is None:
        state.plan = this.plan.revision
        state.saga_version = None if this.facts.run.spec.saga_version else this.plan.version
        try:
            _admit(this)
        except SagaError as failure:
            this.unwind(error(failure.code, failure.message))
            return
    if has_lock(this):
        this.move(Phase.RUNNING)
        if (parent := this.facts.run.spec.parent) and parent.past_pivot:
            state.course = Course.PAST_PIVOT
        state.deadline = None if this.plan.timeout is None else this.after(this.plan.timeout)
    elif why := wait_for_lock(this):
        this.unwind(why)


def _admit(this: Pass) -> None:
    plan, spec = this.plan, this.facts.run.spec
    if plan.child_only and spec.parent is None:
        message = f"{plan.name} {plan.version} has child_only, so only a spawn_sagas step may start it; run its parent"
        raise SagaError(Code.CHILD_ONLY, message)
    inputs.admit(plan, spec.input, "spec.input", from_parent=spec.parent is not None)
    this.state.labels = _labels(this) or None
    if spec.started_by is None and (step := plan.needs_starter):
        whose = "its root" if spec.parent else "the run"
        message = f"{step.id} has not_starter, and {whose} has no spec.started_by; set that, as saga run does"
        raise SagaError(Code.STARTER_UNKNOWN, message)
    if plan.lock:
        key = values.as_text(bindings.scalar("lock", plan.lock, this.context()))
        if spec.parent and key in spec.parent.locks:
            raise SagaError(Code.LOCK_HELD_BY_ANCESTOR, f"an ancestor holds {key!r} until this run has ended")
        claim_lock(this, LockClaim(key=key, since=this.now))


def _labels(this: Pass) -> dict[str, str]:
    given, found = this.plan.labels or {}, {}
    for name, value in bindings.resolve_all("labels", given, this.context()).items():
        # An empty field of a form is no reason to refuse a run.
        if value not in (None, ""):
            found[name] = values.as_text(bindings.as_scalar(f"labels.{name}", value))
    return found


def claim_lock(this: Pass, claim: LockClaim) -> None:
    this.state.lock = claim
    this.look_again()


def has_lock(this: Pass) -> bool:
    lock, news = this.state.lock, this.facts.lock
    if lock and not lock.held and news.turn == lock.turn:
        lock.held = True
        # An undo takes the key again, but the order is that of the work.
        lock.follows = lock.follows if lock.turn else list(news.follows)
    return lock is None or lock.held


def wait_for_lock(this: Pass) -> Error | None:
    """Why it is no use to wait any longer."""
    lock, news = this.state.lock, this.facts.lock
    assert lock and this.plan.lock
    if news.deadlock:
        return error(Code.LOCK_DEADLOCK, f"crossed keys: {news.deadlock}")
    where = f"its holder is in Lease {names.lock_name(lock.key)}"
    kept = news.keeper and f"{news.keeper} keeps it for a child that it may still undo"
    this.wait(None, "WaitingForLock", f"{lock.key!r}; {kept or where}")
    if this.reached(lock.since + timedelta(seconds=seconds(this.plan.lock.timeout))):
        return error(Code.LOCK_TIMEOUT, f"another run held {lock.key!r} for all of {this.plan.lock.timeout}")
    return None
