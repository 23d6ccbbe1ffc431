"""Makes a plan that can run without the data that only a real run has.

What steers the flow and cannot be worked out is noted, so that it can be tried the other way.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from saga_operator.api.bindings import Binding, Check, Judging, Kept
from saga_operator.api.calls import Reply
from saga_operator.api.executors.http import Http
from saga_operator.api.notifications import News
from saga_operator.api.steps import Spawn
from saga_operator.api.values import Json, Keys, Object, compact
from saga_operator.check.rehearse.samples import Sample
from saga_operator.check.rehearse.stand_ins import TEXT, StandIns
from saga_operator.engine.kinds.items import may_fail
from saga_operator.executors.rules import rules_of
from saga_operator.executors.tasks import Task
from saga_operator.expressions.bindings import reads
from saga_operator.plan.model import Fan, Plan, PlanStep
from saga_operator.plan.reads import path, test

# A first step whose output holds the made-up items. No user's step can have this id.
ITEMS = "_items"
# The answer by which a verify's `happened` is false, and that by which its `rejected` is true.
ABSENT, ANOTHER_S = "it did not happen", "it is another's"
# A loop that never ends is cut short here, since its further iterations would show nothing new.
ENDLESS = 3
# How many items of a list are played: one to go wrong, and one to be undone for it.
TRIED = 2
# A step id, and one of "skipped", "once", "endless" and "empty".
Variant = tuple[str, str]
# No real secret is read, so an error may say what is wrong.
_NO_SECRETS: Object = dict.fromkeys(("secrets", "discreet", "sensitive", "sealed_input"))
_ALWAYS_KNOWN: set[Keys] = {("saga",), ("iteration",), ("run", "namespace")}
_ALWAYS_KNOWN |= {("step", name) for name in ("id", "iteration", "mark")}


@dataclass
class Staged:
    plan: Plan
    # By step: what it answers in each iteration.
    outputs: dict[str, list[Json]]
    # By spawn step.
    children: dict[str, "Staged"]
    # What steers the flow, as (step, field), and what was assumed for it; None where samples decide.
    steering: dict[tuple[str, str], str | None]
    # Whether a path leads to real data.
    known: Callable[[Keys], bool]

    def failing(self, check: str, step_id: str, iteration: int) -> "Staged":
        """The same, but that the step's `rejected` or `succeeded` goes against it in that iteration."""
        against = Check(cel=f"{'iteration ==' if check == 'rejected' else 'iteration !='} {iteration}")

        def changed(step: PlanStep) -> PlanStep:
            if step.id != step_id:
                return step.model_copy(update={"body": list(map(changed, step.body))}) if step.body else step
            judging = {"judging": (step.judging_of("forward") or Judging()).model_copy(update={check: against})}
            return step.model_copy(update={"task": step.task.model_copy(update=judging)} if step.task else judging)

        return replace(self, plan=_copy(self.plan, {"steps": list(map(changed, self.plan.steps))}))

    def of_part(self, plan: Plan) -> "Staged":
        """Of a branch, list or item. A list keeps only its first items, and tolerates one if it would any."""
        if plan.part == "list" and (fan := (step := plan.steps[0]).fan) and fan.listed:
            fan = fan.model_copy(update={"listed": fan.listed[:TRIED], "tolerate": min(1, may_fail(step))})
            plan = _copy(plan, {"steps": [step.model_copy(update={"fan": fan})]})
        return replace(self, plan=plan)


def _copy(plan: Plan, changes: Object) -> Plan:
    """Without what the plan has cached."""
    return Plan(**{name: getattr(plan, name) for name in Plan.model_fields} | changes)


@dataclass
class Stager:
    find: Callable[[str, str], Plan]
    samples: Mapping[str, Sample]
    _children: dict[tuple[str, str, bool], Staged] = field(default_factory=dict)

    def stage(self, plan: Plan, *, has_input: bool, variant: Variant = ("", "")) -> Staged:
        return _Staging(self, plan, has_input, variant).staged()

    def child(self, spawn: Spawn, has_input: bool) -> Staged:
        key = (spawn.saga_name, spawn.saga_version, has_input)
        if key not in self._children:
            self._children[key] = self.stage(self.find(spawn.saga_name, spawn.saga_version), has_input=has_input)
        return self._children[key]


def _output_of(step: PlanStep) -> dict[str, Kept] | None:
    return judging.output if (judging := step.judging_of("forward")) else None


def not_in_verify(step: PlanStep) -> list[str]:
    """What the step's `output` needs of a result, and the `output` of its verify leaves out."""
    judging = step.judging_of("verify")
    if judging is None or judging.output is None:
        return []
    needed = (reads(one)[0] for one in (_output_of(step) or {}).values() if one.from_ and not one.optional)
    names = {str(keys[2]) for keys in needed if keys[:2] == ("result", "data") and keys[2:]}
    return sorted(names - judging.output.keys())


class _Staging:
    def __init__(self, stager: Stager, plan: Plan, has_input: bool, variant: Variant) -> None:
        self._stager, self._plan, self._variant = stager, plan, variant
        self._outputs = stager.samples.get(plan.name, Sample()).by_step
        self._children: dict[str, Staged] = {}
        self._items: Object = {}
        self._steering: dict[tuple[str, str], str | None] = {}
        # The steps that every run has been through, by the one that is being staged.
        self._passed = set[str]()
        # In a loop, a step may read a later one's sample.
        as_given = [step for step in plan.every.values() if step.id in self._outputs and _output_of(step) is None]
        self._data = StandIns(_ALWAYS_KNOWN | {("steps", step.id) for step in as_given})
        if has_input:
            self._data.learn(("input",), ())

    def staged(self) -> Staged:
        plan, data = self._plan, self._data
        lock = plan.lock and data.binding(plan.lock, f"{TEXT} of {plan.name}", scalar=True)
        steps = [self._step(step, sure=True) for step in plan.steps]
        if self._items:
            task = Task(bindings={}, http=Http(service="none"), timeout=60, backoff=1, max_backoff=1)
            steps.insert(0, PlanStep(id=ITEMS, kind="reason", task=task))
        data.maybe_absent = plan.every.keys() - self._passed
        changes: Object = {
            "steps": steps,
            "input_schema": plan.input_schema if data.known(("input",)) else None,
            "labels": plan.labels and {name: data.binding(one, scalar=True) for name, one in plan.labels.items()},
            "lock": lock,
            "output": data.bindings(plan.output),
            "notify": plan.notify and list(map(self._notify, plan.notify)),
        }
        outputs = self._outputs | {ITEMS: [self._items]}
        return Staged(_copy(plan, changes), outputs, self._children, self._steering, data.known)

    def _step(self, step: PlanStep, *, sure: bool) -> PlanStep:
        data, sure = self._data, sure and not step.when
        # A `when` may be just what keeps a step from reading one that was skipped.
        data.maybe_absent = self._plan.every.keys() - self._passed if sure else set()
        changes: Object = {"when": self._when(step), "reply": self._reply(step.reply)} | _NO_SECRETS
        if step.duration_from and not data.evaluable(Binding(template=step.duration_from)):
            changes |= {"duration": 1, "duration_from": None}
        changes["prompt"] = data.template(step.prompt)
        if step.kind == "wait" and not step.reply:
            data.learn(("steps", step.id), ())
        if step.task or step.judging:
            changes |= self._commands(step)
        if not data.known(("steps", step.id)):
            changes["output_schema"] = None
        if step.until:
            changes["body"] = [self._step(inner, sure=sure) for inner in step.body]
            changes |= self._until(step, step.until)
        if step.fan:
            changes["fan"] = (self._list if step.fan.items else self._branches)(step.id, step.fan, sure)
        if step.spawn:
            changes["spawn"] = self._spawn(step.id, step.spawn)
        if sure:
            self._passed.add(step.id)
        return step.model_copy(update=changes)

    def _branches(self, step: str, fan: Fan, sure: bool) -> Fan:
        staged = {name: [self._step(inner, sure=sure) for inner in steps] for name, steps in fan.branches.items()}
        return fan.model_copy(update={"branches": staged, "sensitive": []})

    def _list(self, step: str, fan: Fan, sure: bool) -> Fan:
        """Its output stays unknown, since only some items are tried."""
        assert fan.items
        data, changes = self._data, dict[str, Json]()
        if has_items := data.evaluable(fan.items):
            self._steering[step, "items"] = None
        else:
            self._steering[step, "items"] = f"taken as {TRIED} items, then tried as none"
            count = 0 if self._variant == (step, "empty") else TRIED
            changes["items"] = data.listed(fan.items, [f"item-{index}" for index in range(count)])
            # A share is taken to be of a list that is long enough for it.
            changes["tolerate"] = int(float(str(fan.tolerate or 0).rstrip("%")) > 0)
        with data.scope():
            data.forget("item", "index")
            for name in ("item", "index") if has_items else ():
                data.learn((name,), ())
            staged = self._branches(step, fan, sure)
            data.maybe_absent = self._plan.every.keys() - self._passed if sure else set()
            changes["result"] = fan.result and data.stored({"result": fan.result})["result"]
        return staged.model_copy(update=changes)

    def _notify(self, step: PlanStep) -> PlanStep:
        data = self._data
        with data.scope():
            data.real |= {("run", name) for name in News.model_fields}
            # Any step may be the one that the run did not get past.
            data.maybe_absent = set(self._plan.every)
            # A `when` that cannot be worked out may be just what keeps it from reading such a step.
            when = step.when if data.evaluable(test(step.when or "true")) else "false"
            changes: Object = self._commands(step) | {"when": when} | _NO_SECRETS
        # The receiver's answer is not known.
        changes["task"].judging = Judging(output={})
        return step.model_copy(update=changes)

    def _when(self, step: PlanStep) -> str | None:
        if step.when is None:
            return None
        if self._data.evaluable(test(step.when)):
            self._steering[step.id, "when"] = None
            return step.when
        self._steering[step.id, "when"] = "taken as true, then tried as false"
        # Steps under one and the same test are skipped together.
        flipped = self._variant[1] == "skipped" and self._plan.every[self._variant[0]].when == step.when
        return "false" if flipped else "true"

    def _until(self, step: PlanStep, until: str) -> Object:
        if self._data.evaluable(test(until)):
            self._steering[step.id, "until"] = None
            return {}
        rounds = min(2, step.max_iterations)
        self._steering[step.id, "until"] = f"taken to hold in iteration {rounds}, then tried at once and never"
        if self._variant == (step.id, "endless"):
            return {"until": "false", "max_iterations": min(ENDLESS, step.max_iterations)}
        return {"until": "true" if self._variant == (step.id, "once") else f"iteration == {rounds - 1}"}

    def _unknown(self, bindings: Mapping[str, Binding]) -> list[Keys]:
        return [(name,) for name, binding in bindings.items() if not self._data.evaluable(binding)]

    def _commands(self, step: PlanStep) -> Object:
        """The step's own, with what it makes of the result; then its verify and its undo."""
        data, changes = self._data, dict[str, Json]()
        # Each of these lists the parts of a value that are made up.
        given = self._unknown(step.inputs)
        if given and step.input_schema:
            # Its defaults go with it.
            changes["input_schema"], given = None, [()]
        result = given if not (step.task or step.reply) else [] if step.id in self._outputs else [()]
        with data.scope():
            inputs = data.bindings(step.inputs) if step.task else data.stored(step.inputs)
            data.learn(("step", "input"), given)
            with data.scope():
                data.learn(("result", "data"), result)
                judging = self._judging(step.judging_of("forward"))
                output = result if (kept := _output_of(step)) is None else self._unknown(kept)
            within: list[Keys] = [("data", *keys) for keys in output]
            if step.task is None:
                changes |= {"bindings": inputs or None, "judging": judging}
            else:
                changes["task"] = self._task(step.task, step.task, {"bindings": inputs, "judging": judging})
                if once_complete := step.undoes_itself and rules_of(step.task).faults.once_complete:
                    self._steering[step.id, once_complete[0]] = once_complete[1]
                data.learn(("step", "output"), within)
                data.learn(("steps", step.id, "output"), within)
                changes |= self._following(step, step.task)
        data.learn(("steps", step.id), [("output", *keys) for keys in within])
        return changes

    def _following(self, step: PlanStep, task: Task) -> Object:
        data, changes = self._data, dict[str, Json](stop=None)
        data.undoing = step.id
        if verify := step.verify:
            # It answers as the step would have, which is what its own `output` is for.
            judging = self._judging(verify.judging) or Judging()
            judging.output = {name: Kept.model_construct(from_="$.result.none") for name in not_in_verify(step)} or None
            if verify.judging and verify.judging.rejected and not judging.rejected:
                judging.rejected = Check(cel=f"type(result.data) == string && result.data == {compact(ANOTHER_S)}")
            happened = verify.happened and f"type(output) != string || output != {compact(ABSENT)}"
            own = {"bindings": data.bindings(verify.bindings), "judging": judging, "happened": happened}
            changes["verify"] = self._task(verify, task, own)
        if undo := step.undo:
            data.real |= {("run", "phase"), ("run", "error")}
            own = {"bindings": data.bindings(undo.bindings), "judging": self._judging(undo.judging)}
            changes["undo"] = self._task(undo, task, own)
        return changes

    def _judging(self, judging: Judging | None) -> Judging | None:
        """A test that cannot be worked out is taken to go well."""
        if judging is None:
            return None
        rejected, succeeded = (self._check(check) for check in (judging.rejected, judging.succeeded))
        output = None if judging.output is None else self._data.stored(judging.output)
        return Judging(rejected=rejected, succeeded=succeeded, output=output)

    def _check(self, check: Check | None) -> Check | None:
        if check is None or not self._data.evaluable(test(check.cel)):
            return None
        return check if self._data.evaluable(Binding(template=check.message)) else Check(cel=check.cel)

    def _task(self, task: Task, step: Task, changes: Object) -> Task:
        own = {"reply": self._reply(task.reply), task.executor: rules_of(task).stand_in(self._data, step)}
        return task.model_copy(update=changes | own)

    def _reply(self, reply: Reply | None) -> Reply | None:
        if not (reply and reply.match):
            return reply
        match = reply.match.model_copy(update={"equals": self._data.binding(reply.match.equals, scalar=True)})
        return reply.model_copy(update={"match": match})

    def _spawn(self, step: str, spawn: Spawn) -> Spawn:
        data = self._data
        has_items = data.evaluable(path(spawn.items_from))
        with data.scope():
            for name in ("item", spawn.item_var):
                data.learn((name,), [] if has_items else [()])
            child = self._children[step] = self._stager.child(spawn, data.evaluable(*spawn.input.values()))
            changes: Object = {"input": data.bindings(spawn.input)}
        join = self._plan.joins.get(step)
        if has_items:
            self._steering[step, "items_from"] = None
            if join:
                whole = all(map(child.known, reads(path(spawn.result_from))))
                data.real.add(("steps", join.id) if whole else ("steps", join.id, "output", "data", "summary"))
        else:
            quorum = join.join.min_success if join and join.join else None
            count = max(2, quorum if isinstance(quorum, int) else 0)
            count = min(count, spawn.max_children or count)
            self._steering[step, "items_from"] = f"taken as {count} item{'s' * (count > 1)}, then tried as none"
            empty = self._variant == (step, "empty")
            self._items[step] = [{"id": f"item-{number + 1}"} for number in range(0 if empty else count)]
            changes["items_from"] = f"$.steps.{ITEMS}.output.data['{step}']"
        return spawn.model_copy(update=changes)
