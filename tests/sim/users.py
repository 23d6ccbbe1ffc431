"""People and accidents. People act at any time, wisely or not, but what they say they did by hand is true."""

import itertools

from saga_operator.api.names import command_id
from saga_operator.kube.api import ACTIONS, JOBS, PODS, RUNS, SAGAS, SECRETS
from tests.sim.clock import later
from tests.sim.model import thing_id
from tests.sim.objects import NAMESPACE
from tests.sim.people_model import PEOPLE
from tests.sim.replica import SETTINGS

_VERBS = ["cancel", "cancel", "undo", "retry", "skip", "abandon", "approve", "reject"]


def _forward_id(status, record):
    place = record["id"], record.get("iteration", 0)
    return record.get("forward", {}).get("id") or command_id(status["saga_id"], status["trace_id"], *place, "forward")


class Users:
    def __init__(self, server, node, model, steps, trouble):
        self._server, self._node, self._model, self._steps, self._trouble = server, node, model, steps, trouble
        self._random, self._serial = trouble.dice("users"), itertools.count()
        self.replicas = []
        model.on_action = self._by_hand
        server.watchers.append(self._notice)

    def _soon(self, action, *arguments, **options):
        later(self._random.choice([0.02, 0.5, 4]) * self._random.random(), lambda: action(*arguments, **options))

    def _notice(self, kind, old, new):
        if kind is PODS and old is None:
            self._endanger(new)
        elif kind is RUNS and old and new and new["status"] is not old["status"]:
            self._respond(new, old["status"])
            self._meddle(new)

    def _endanger(self, pod):
        strikes, server = self._trouble.strikes, self._server
        if strikes("pod evicted"):
            self._soon(server.delete, PODS, pod)
        elif strikes("pod removed"):
            self._soon(self._node.remove, pod)
        elif strikes("Job deleted"):
            if job := server.get(JOBS, NAMESPACE, pod["metadata"]["labels"]["batch.kubernetes.io/job-name"]):
                self._soon(server.delete, JOBS, job, cascade=self._random.choice(["Background", "Orphan"]))
        elif strikes("node dies"):
            later(1, self._node.cut_off, pod)

    def _meddle(self, run):
        strikes, server = self._trouble.strikes, self._server
        if strikes("person acts"):
            self._soon(self.act, run, self._random.choice(_VERBS), precise=self._random.random() < 0.5)
        if strikes("run deleted"):
            self._soon(server.delete, RUNS, run, cascade=self._random.choice(["Background", "Foreground", "Orphan"]))
        removal = "completed child removed" if run["status"]["phase"] == "COMPLETED" else "child removed"
        if "parent" in run["spec"] and strikes(removal):
            self._soon(self._remove, run)
        if strikes("definition deleted") and (sagas := server.list(SAGAS)):
            self._soon(server.delete, SAGAS, self._random.choice(sagas))
        if "sealed" in str(run["status"].get("steps")) and strikes("keys lost"):
            self._soon(self._lose_keys)

    def _lose_keys(self):
        """An operator that lives on puts them back by itself."""
        if secret := self._server.get(SECRETS, *SETTINGS.key_secret):
            self._server.delete(SECRETS, secret)
            later(self._random.uniform(0, 60), self._restore_keys, secret["data"])
            for replica in self.replicas:
                if self._random.random() < 0.7:
                    replica.kill()

    def _restore_keys(self, data):
        secret = self._server.get(SECRETS, *SETTINGS.key_secret)
        if not (secret and self._server.change(SECRETS, secret, {"data": data})):
            self._server.create(SECRETS, SECRETS.new(*SETTINGS.key_secret) | {"data": data})

    def _remove(self, run):
        known = self._model.runs[run["metadata"]["uid"]]
        known.gone = known.stripped = True
        self._server.change(RUNS, run, {"metadata": {"finalizers": []}})
        self._server.delete(RUNS, run)

    def _respond(self, run, before):
        status, trouble = run["status"], self._trouble
        last = status["steps"][-1] if status.get("steps") else {}
        awaited = last.get("forward", {}).get("awaits", {})
        begun = len(status.get("steps", [])) > len(before.get("steps", []))
        if begun and awaited.get("path") in ("$.data.for", "$.data.key") and not trouble.strikes("answer lost"):
            data = run["spec"]["input"] | {"for": awaited["value"], "sent": f"again{next(self._serial)}"}
            self._soon(self._steps.emit, awaited["types"][0], data=data)
        if status.get("stop") == before.get("stop"):
            return
        if status["reason"] == "AwaitingApproval":
            self._answer(run, self._model.runs[run["metadata"]["uid"]].step((last["id"], last.get("iteration", 0))))
        elif status["phase"] == "FAILED" and status["stop"] < 5:
            # Only as a focus.
            if "parent" in run["spec"] and trouble.strikes("child left stuck"):
                return
            if "part" in run["spec"].get("parent", {}) and trouble.strikes("parts left to their run"):
                return
            self._soon(self.act, run, self._random.choice(["retry", "retry", "skip", "cancel"]))
        elif (
            status["phase"] == "COMPLETED"
            and not trouble.gentle
            and "parent" not in run["spec"]
            and self._random.random() < 0.3
        ):
            self._soon(self.act, run, "undo")

    def _answer(self, run, step):
        if self._trouble.strikes("step fails"):
            self._soon(self.act, run, "reject")
            return
        for by in PEOPLE if "required" in step else ["someone"]:
            differs = "required" in step and self._trouble.strikes("person acts")
            self._soon(self.act, run, "approve", by=by, **{"output": {"amount": 2}} if differs else {})

    def act(self, run, verb, precise=True, **fields):
        spec = {"run": run["metadata"]["name"], "action": verb, "by": "someone", "note": "because"} | fields
        if precise and verb == "retry" and run["status"].get("reason") == "UNDO_INPUT_MISSING":
            # They look the thing up. The mistyped field needs it too.
            record = next(one for one in run["status"]["steps"] if one["phase"] == "COMPENSATION_FAILED")
            spec["output"] = dict.fromkeys(("id", "ID"), thing_id(_forward_id(run["status"], record)))
        spec |= {"run_uid": run["metadata"]["uid"], "stop": run["status"].get("stop", 0)} if precise else {}
        self._server.create(ACTIONS, ACTIONS.new(NAMESPACE, f"action{next(self._serial)}") | {"spec": spec})

    def abandon_what_is_stuck(self):
        for run in self._server.list(RUNS):
            status = run["status"]
            # The keys come back, and the run then goes on by itself.
            goes_on = status.get("reason") == "KEY_LOST" and "it goes on" in status["message"]
            if status.get("phase") == "FAILED" and not (status.get("abandoned") or goes_on):
                self.act(run, "abandon")

    def _by_hand(self, run, verb, before):
        """Done at the moment that the action is applied, which stands for "just before it was asked"."""
        if before.get("phase") != "FAILED":
            return
        over = ("COMPENSATED", "KEPT", "SUCCEEDED", "SKIPPED", *["FAILED"] * before.get("unwinding", False))
        open_records = [one for one in before.get("steps", []) if one["phase"] not in over]
        record = next((one for one in reversed(open_records) if one["id"] == before["error"].get("step")), None)
        if record is None:
            return
        place = record["id"], record.get("iteration", 0)
        step, command = run.step(place) or {}, _forward_id(before, record)
        for part in ("forward", "verify", "undo"):
            if job := record.get(part, {}).get("job"):
                self._node.power_off(job)
        if verb == "skip" and not before.get("unwinding"):
            if "kind" not in step:
                run.barred.discard(command)
                run.botched.discard(place)
                run.effects[place].add(command)
        elif verb == "skip" or (verb == "cancel" and step.get("pivot")):
            run.effects[place].clear()
            run.barred.add(command)
            run.excused.add(record["id"])
            # Nobody has to tidy up after a pivot that has failed and undoes itself.
            if verb == "skip" or "compensation" in step or record["phase"] != "UNCERTAIN":
                run.undone_by_hand.add(place)
