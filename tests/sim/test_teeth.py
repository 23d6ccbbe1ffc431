"""The checker has teeth: with each safety rule broken in turn, some seed fails, and for that reason.

If this has become slow, seeds have shifted: `python -m tests.sim.test_teeth` notes those that catch each break now.
"""

import inspect
import json
import textwrap
from contextlib import contextmanager
from pathlib import Path

import pytest

from saga_operator.engine import (
    actions,
    backward,
    delivery,
    echoes,
    ending,
    links,
    notifications,
    parts,
    passes,
    proof,
    replies,
    results,
)
from saga_operator.engine.kinds import approval, fan, items, spawn, task
from saga_operator.executors import in_process
from saga_operator.executors.http.rules import polls, statuses
from saga_operator.executors.job.driver import pods
from saga_operator.executors.kubernetes.driver import changing, planning, restoring, waiting, work
from saga_operator.executors.kubernetes.rules import reversal, snapshots, wording
from saga_operator.expressions import bindings
from saga_operator.runtime.runs import children, observe, persist, reconcile
from saga_operator.runtime.runs.locks import keepers, leases
from saga_operator.runtime.runs.replies import trigger_of
from saga_operator.view import approvals
from tests.sim.story import run_seed

SEEDS = Path(__file__).with_name("teeth_seeds.json")

# What is broken: the function, its right and wrong text, and what the checker must say.
BREAKS = {
    "send before persisting": (
        reconcile.Reconciler._advance,
        "pending = await persist.persist(",
        "await self._act(current, decision); decision.commands.clear(); pending = await persist.persist(",
        "sent before it was stored",
    ),
    "trust a child without its echo": (
        links.listen,
        "child.echo == link.seq and ",
        "",
        "trusted a child without its echo",
    ),
    "count one approver twice": (approvals.Approval.why_not, "one.by == user", "False", "too few approved"),
    "let the starter approve": (approvals.Approval.why_not, "user == self.barred", "False", "too few approved"),
    "let the last approver change the output": (
        approval.why_not_approved,
        "if waiting.approvers and",
        "if False and",
        "too few approved",
    ),
    "undo oldest first": (backward.go_back, "reversed(left)", "left", "undone out of order"),
    "spare an uncertain step": (
        task.Commit._doubt,
        "this.fail(record, why, StepPhase.UNCERTAIN)",
        "this.fail(record, why)",
        "COMPENSATED is false",
    ),
    "undo a clean rejection": (
        task.Reason._drive,
        "if record.forward.uncertain or",
        "if True or",
        "undid what cannot have happened",
    ),
    "take exit 0 after SIGTERM for success": (
        pods._result,
        'if reason != "PodFailed"',
        "if False",
        "COMPLETED is false",
    ),
    "retry while the pod is terminating": (
        pods.read_attempt,
        "if may_run(pod)]",
        "if may_run(pod) and not deleting(pod)]",
        "attempts overlap",
    ),
    "give a vanished pod no grace": (
        delivery.Delivery._vanished,
        "self._this.after(self._rules.grace + _MARGIN)",
        "self._this.now",
        "attempts overlap",
    ),
    "take a missing Job for one that never was": (
        pods.read_attempt,
        "Absent(name)",
        "NotStarted(name)",
        "attempts overlap",
    ),
    "give each attempt its own command ID": (
        delivery.Delivery._send,
        "command_id=command.id",
        "command_id=command.id + str(attempt - 1 or '')",
        "two command IDs for one effect",
    ),
    "turn back past the pivot": (passes.Pass.give_up, "if self.committed and", "if False and", "undone past a pivot"),
    "let a child run before it is released": (
        reconcile.Reconciler._advance,
        "state = before",
        "state = before; facts.order and setattr(facts.order, 'seq', facts.order.seq or 1)",
        "a child that was not released ran",
    ),
    "leave completed children as they are": (
        spawn.undo_children,
        'link.reversible == "possible"',
        "False",
        "COMPENSATED is false",
    ),
    "take a lock that is held": (
        leases.acquire,
        "lease and await _is_held(store, lease)",
        "False",
        "two hold one lock",
    ),
    "forget that an action was applied": (
        actions.handle,
        "applied.uid == action.uid",
        "False",
        "an action's answer is false",
    ),
    "drop the finalizer before the undo": (
        persist._claim,
        "names.FINALIZER: not state.settled",
        "names.FINALIZER: False",
        "deleted before it was settled",
    ),
    "send an undo null for what its step never told": (
        bindings.resolve,
        "if binding.optional:",
        "if True:",
        "COMPENSATED is false",
    ),
    "let an undo overtake a request whose end was not seen": (
        delivery.Delivery._may_land_late,
        'self._direction == "forward":',
        "False:",
        "an effect came after COMPENSATED",
    ),
    "hang up on a cancelled request, and undo at once": (
        in_process.InProcessDriver.stop,
        "if request.only_waits:",
        "request.departures = 0\n    if request.only_waits:",
        "an effect came after COMPENSATED",
    ),
    "take an empty search for proof": (
        proof.judge,
        "why or _shows_nothing(",
        "why and _shows_nothing(",
        "COMPLETED is false",
    ),
    "take a web page for success": (
        statuses.meaning,
        "_unfinished(answer)",
        "''",
        "COMPLETED is false",
    ),
    "take a reply that is older than its command": (replies._answers, "early or ", "", "COMPENSATED is false"),
    "take a reply to another command": (replies._answers, " or for_another", "", "COMPENSATED is false"),
    "let a trigger answer its own run": (
        trigger_of,
        "if event is None:",
        "if True:",
        "a trigger counted twice",
    ),
    "be Ready although children failed": (ending._verdict, "failed and not record.tolerant", "False", "Ready is false"),
    "be Ready while a child needs a person": (
        ending.judge,
        "len(unsettled(state))",
        "0",
        "Ready while a child needs a person",
    ),
    "free the lock while a child needs a person": (ending.judge, "len(unsettled(state))", "0", "two hold one lock"),
    "give up a child's key while it may be undone": (
        keepers._climb,
        "return keeper",
        "break",
        "an undo landed on another's work",
    ),
    "take the snapshot again on a retry": (
        changing.Changing.__init__,
        "if send.first and not send.note.written",
        "if not send.note.written",
        "COMPENSATED is false",
    ),
    "write before the snapshot is stored": (
        changing.Changing._write,
        "await self._work.note(self.note())",
        "pass",
        "wrote before its snapshot was stored",
    ),
    "restore a field without comparing": (
        reversal._restore,
        "edit.stands(current) and ",
        "",
        "an undo overwrote another's edit",
    ),
    "delete an object without the mark": (
        restoring.Restoring._delete,
        "current is not None and snapshots.made_by(current) == self._send.forward_id",
        "current is not None; snapshot.edits = []",
        "deleted what it did not make",
    ),
    "delete a completed run's data": (
        restoring.Restoring._holds_data,
        "not await self._had_completed()",
        "True",
        "deleted what may hold data",
    ),
    "take an object that an undo made again for another's": (
        restoring.Restoring._uid_now,
        "while uid in remade:",
        "while False:",
        "a conflict with nobody",
    ),
    "let an undo overtake a write whose end was not seen": (
        delivery._lands_by,
        'direction != "forward"',
        "False",
        "an effect came after COMPENSATED",
    ),
    "write on after another operator has taken over": (
        work.Work._send,
        "await self.confirm()",
        "pass",
        "an effect came after COMPENSATED",
    ),
    "take an object for ready once it is written": (
        waiting._ready,
        "if found.ready:",
        "if found := READY:",
        "COMPLETED is false",
    ),
    "watch only the fields that the step had to change": (
        snapshots.Snapshot.altered,
        'self.did != "created"',
        "False",
        "COMPLETED is false",
    ),
    "let create take over an object": (
        planning._change,
        "work.spec.create",
        "False",
        "wrote what its verb does not allow",
    ),
    "delete an object that someone has added to": (
        reversal.in_created,
        "if additions else",
        "if False else",
        "deleted what another has added",
    ),
    "store each look at an object": (
        waiting.Waiter.wait,
        "self._tell(work, found.why)",
        "self._tell(work, f'{found.why} {pause}')",
        "wrote while it waited",
    ),
    "say what a field held": (
        wording._how,
        "not isinstance(change.old, str)",
        "True",
        "a private value is in the clear",
    ),
    "ignore succeeded": (results.judge, "if check is None:", "if True:", "COMPLETED is false"),
    "let a verify's answer past succeeded": (
        task._in_place_of_step,
        'results.judge(this, record, "forward", answer)',
        "answer",
        "COMPLETED is false",
    ),
    "take a failure under a 200 for a rejection": (
        results.rejection,
        'not result.holds("rejected", judging.rejected)',
        'result.holds("succeeded", judging.succeeded)',
        "COMPENSATED is false",
    ),
    "store more than output names": (
        results.output,
        "data: Object = {}",
        "data = dict(answer.data)",
        "a private value is in the clear",
    ),
    "undo only the items that have a row": (
        items.List.undo,
        "items = record.items\n",
        'items = record.items; items.completed = ""\n',
        "COMPENSATED is false",
    ),
    "take an item that is gone for undone": (
        items._recall,
        "links.lose(link)",
        "link.phase = Phase.COMPENSATED; link.lost = True",
        "COMPENSATED is false",
    ),
    "retry all stuck items at once": (fan.pass_on_retries, "busy < parallelism(step)", "True", "parallelism exceeded"),
    "start an item too many": (
        items._room,
        "parallelism(step) - busy",
        "parallelism(step) + 1 - busy",
        "parallelism exceeded",
    ),
    "tolerate one more": (items.may_fail, "return min(", "return 1 + min(", "too many were tolerated"),
    "list results as they are found": (
        items._conclude,
        "results[index] = child.result",
        "results[index - 1] = child.result",
        "a list's output is false",
    ),
    "run completed items again on a retry": (
        items.List._again,
        "items.retried.append(items.failed)",
        "items.failed = ranges.first(items.total); items.retried.append(items.failed)",
        "a part ran twice",
    ),
    "go on when one branch has completed": (
        fan.Fan._advance,
        "len(ended) == len(record.children)",
        "ended",
        "COMPLETED is false",
    ),
    "let a part turn back past the pivot": (parts.Maker.order, "this.state.past_pivot", "False", "undone past a pivot"),
    "leave the parts of a deleted run": (
        children.Children.remove_all,
        "await cluster.delete(RUNS, child)",
        "pass",
        "a part outlived its parent",
    ),
    "take an older version": (
        observe.Observer._plan,
        "last_chance or (verdict.ready and run.spec.saga_version is None)",
        "last_chance",
        "took an older version",
    ),
    "tell only of a change of phase": (
        notifications.record,
        "(state.stop, state.finished_at) != (before.stop, before.finished_at)",
        "state.phase != before.phase",
        "a notification was lost",
    ),
    "send the newest notification first": (
        notifications.send,
        "in this.state.notifications:",
        "in reversed(this.state.notifications):",
        "told out of order",
    ),
    "call a refused notification delivered": (
        notifications._advance,
        "record.phase == StepPhase.SUCCEEDED",
        "record.phase != StepPhase.IN_PROGRESS",
        "delivered is false",
    ),
    "take work that is accepted for done": (
        polls.Polling.why_not_done,
        "if not statuses.tells_progress(self.http, answer):",
        'object.__setattr__(answer, "output", {"state": "ready"})\n    if False:',
        "COMPLETED is false",
    ),
    "store an answer that repeats a password": (
        echoes.masks,
        "if not (this.plan",
        "if True or (this.plan",
        "a private value is in the clear",
    ),
    "undo what a verify says is another's": (
        task.Commit._verify,
        "final or disowned",
        "final",
        "deleted another's thing",
    ),
    "undo although a verify cannot tell whose it is": (
        task.Commit.undo,
        "_may_be_another_s(step, record)",
        "False",
        "deleted another's thing",
    ),
    "undo unasked after a 200 that says no": (
        task.Commit._turned_down,
        "step.can_disown",
        "False",
        "deleted another's thing",
    ),
    "take an error's status for another's mark": (
        results.rejection,
        'direction == "verify" and erred and',
        "False and",
        "COMPENSATED is false",
    ),
    "take an error under a 200 for another's mark": (
        proof.unread_error,
        "answer.absent",
        "True",
        "COMPENSATED is false",
    ),
}


# The faults and features that bring a rare break to light sooner.
FOCUS = {
    "take a reply that is older than its command": ["hurried", "matched"],
    "let a child run before it is released": ["children"],
    "send before persisting": ["write refused"],
    "trust a child without its echo": ["children", "step fails", "undo fails"],
    "undo oldest first": ["objects"],
    "take exit 0 after SIGTERM for success": ["pod evicted"],
    "retry while the pod is terminating": ["pod evicted"],
    "give a vanished pod no grace": ["pod removed"],
    "take a missing Job for one that never was": ["write lands late"],
    "give each attempt its own command ID": ["answer lost"],
    "undo a clean rejection": ["step fails"],
    "turn back past the pivot": ["pivot", "step fails"],
    "forget that an action was applied": ["crash after a write"],
    "send an undo null for what its step never told": ["hurried", "theirs", "proxy answers", "step fails"],
    "let an undo overtake a request whose end was not seen": ["hurried", "theirs", "proxy answers"],
    "hang up on a cancelled request, and undo at once": ["person acts"],
    "take an empty search for proof": ["hurried", "theirs", "verify", "proxy answers", "step fails"],
    "take a web page for success": ["proxy answers"],
    "take a reply to another command": ["hurried", "matched", "step fails"],
    "be Ready although children failed": ["children", "step fails"],
    "be Ready while a child needs a person": ["children", "quorum", "step fails", "undo fails", "child left stuck"],
    "free the lock while a child needs a person": [
        "children",
        "no join",
        "lock",
        "step fails",
        "undo fails",
        "child left stuck",
    ],
    "give up a child's key while it may be undone": ["children", "child's lock", "step fails"],
    "take the snapshot again on a retry": ["objects", "write lands but reports failure"],
    "write before the snapshot is stored": ["objects"],
    "restore a field without comparing": ["objects", "field contested"],
    "delete an object without the mark": ["objects", "object replaced", "write lands late"],
    "delete a completed run's data": ["objects"],
    "take an object that an undo made again for another's": ["objects", "delete", "map"],
    "let an undo overtake a write whose end was not seen": ["objects", "write lands late", "person acts"],
    "write on after another operator has taken over": ["objects", "operator paused after a snapshot", "person acts"],
    "take an object for ready once it is written": ["objects"],
    "watch only the fields that the step had to change": ["objects", "field contested"],
    "let create take over an object": ["objects"],
    "delete an object that someone has added to": ["objects", "object edited"],
    "store each look at an object": ["objects", "widget", "object never ready"],
    "say what a field held": ["objects"],
    "ignore succeeded": ["judged", "step fails"],
    "let a verify's answer past succeeded": ["judged", "verify", "step fails", "answer lost"],
    "take a failure under a 200 for a rejection": ["judged", "step fails"],
    "store more than output names": ["judged", "step fails"],
    "undo only the items that have a row": ["parts", "lists"],
    "take an item that is gone for undone": ["parts", "lists", "completed child removed"],
    "retry all stuck items at once": [
        "parts",
        "lists",
        "tolerate",
        "step fails",
        "undo fails",
        "parts left to their run",
    ],
    "start an item too many": ["parts", "lists"],
    "tolerate one more": ["parts", "lists", "step fails"],
    "list results as they are found": ["parts", "lists"],
    "run completed items again on a retry": ["parts", "lists", "pivot", "quota"],
    "go on when one branch has completed": ["parts"],
    "let a part turn back past the pivot": ["parts", "pivot", "step fails"],
    "leave the parts of a deleted run": ["parts", "run deleted"],
    "count one approver twice": ["pivot", "approvers"],
    "let the starter approve": ["pivot", "approvers"],
    "let the last approver change the output": ["pivot", "approvers", "person acts"],
    "take an older version": ["versions", "watch stalls"],
    "tell only of a change of phase": ["notify"],
    "send the newest notification first": ["notify", "receiver dead"],
    "call a refused notification delivered": ["notify", "receiver fails"],
    "take work that is accepted for done": ["poll"],
    "store an answer that repeats a password": ["sensitive"],
    "undo what a verify says is another's": ["marked", "name taken", "answer lost"],
    "undo although a verify cannot tell whose it is": ["marked", "name taken", "answer lost", "undo fails"],
    "undo unasked after a 200 that says no": ["marked", "name taken", "error under a 200"],
    "take an error's status for another's mark": ["marked", "answer lost", "undo fails", "error under a 200"],
    "take an error under a 200 for another's mark": ["marked", "answer lost", "undo fails", "error under a 200"],
}


@contextmanager
def broken(function, right, wrong):
    source = textwrap.dedent(inspect.getsource(function))
    assert source.count(right) == 1
    made, original = {}, function.__code__
    exec(source.replace(right, wrong), function.__globals__, made)
    function.__code__ = made[function.__name__].__code__
    try:
        yield
    finally:
        function.__code__ = original


def catching_seed(rule):
    """The one that caught it last is tried first."""
    *change, complaint = BREAKS[rule]
    with broken(*change):
        for seed in (json.loads(SEEDS.read_text()).get(rule, 0), *range(3000)):
            if any(said.startswith(complaint) for said in run_seed(seed, focus=FOCUS.get(rule, ())).broken):
                return seed
    return None


@pytest.mark.parametrize("rule", BREAKS)
def test_a_broken_rule_is_caught(rule):
    seed = catching_seed(rule)
    assert seed is not None
    assert run_seed(seed, focus=FOCUS.get(rule, ())).broken == []


def test_a_seed_always_gives_the_same_history():
    def history(seed):
        changes = []
        run_seed(seed, lambda *change: changes.append(change))
        return changes

    assert all(history(seed) == history(seed) != history(seed + 1) for seed in range(10))


if __name__ == "__main__":
    SEEDS.write_text(json.dumps({rule: catching_seed(rule) or 0 for rule in BREAKS}, indent=2) + "\n")
