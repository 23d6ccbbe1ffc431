"""The checker of approvals, of who started a run, and of its labels."""

from collections import defaultdict

from saga_operator.kube.api import ACTIONS

STARTER = "sam"
# Enough for any approval, with one who may be barred and one who answers twice.
PEOPLE = [STARTER, "ann", "ann", "bob", "cy"]


class PeopleModel:
    def __init__(self, model, server):
        self._model, self._server, self._require = model, server, model.require
        # By run and stop, then by action: who approved, and what amount.
        self._approvals = defaultdict(dict)
        model.on_status.append(self._check_status)

    def _check_status(self, run, before):
        starter = self._model.line(run)[-1].obj["spec"].get("started_by")
        self._require(run.obj["spec"].get("started_by") == starter, "a child has another starter", run)
        if run.status.get("steps") and "labels" in run.saga:
            self._require(run.obj["metadata"]["labels"].get("of") == run.name, "a step began before its label", run)
        given = self._approvals[run, before.get("stop")]
        for one in run.status.get("actions", ()):
            if one["action"] == "approve" and one not in before.get("actions", ()):
                made = (a["spec"] for a in self._server.list(ACTIONS) if a["metadata"]["uid"] == one["uid"])
                given[one["uid"]] = one["by"], next(made).get("output", {}).get("amount", 1)
        passed = [
            (one["id"], one.get("iteration", 0)) for one in before.get("steps", ()) if one["phase"] == "SUCCEEDED"
        ]
        for record in run.status.get("steps", ()):
            step = run.step(place := (record["id"], record.get("iteration", 0))) or {}
            if step.get("kind") == "approval" and record["phase"] == "SUCCEEDED" and place not in passed:
                amount = record["output"]["data"].get("amount", 1)
                people = {by for by, said in given.values() if said == amount}
                people -= {starter} if step.get("not_starter") else set()
                self._require(len(people) >= step.get("required", 1), "too few approved", run, given)
