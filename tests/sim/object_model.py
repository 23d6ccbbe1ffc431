"""The checker of Kubernetes steps. It goes by every version of every object, and by who really wrote it."""

import json
from base64 import b64decode
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from saga_operator.api.sealing import Keyring
from saga_operator.kube.api import SECRETS
from tests.sim.objects import NAMESPACE, fields
from tests.sim.sagas import NULL, VALUE

_VERBS = ("apply", "create", "patch", "delete", "get")


@dataclass(eq=False)
class Work:
    """One execution of a Kubernetes step."""

    run: object
    place: tuple
    step: dict
    # By direction, the objects' resourceVersion when the run first spoke of it.
    began: dict = field(default_factory=dict)
    # By (object, path), what it really replaced and with what. None is no value.
    changes: dict = field(default_factory=dict)
    # By object, as it was before the step's write.
    found: dict = field(default_factory=dict)
    rewordings: int = 0
    # The objects' resourceVersion when it succeeded.
    succeeded: int | None = None

    @property
    def record(self):
        return next(one for one in self.run.status["steps"] if (one["id"], one.get("iteration", 0)) == self.place)

    @property
    def undoes_itself(self):
        return "compensation" not in self.step

    def call(self, direction):
        return (self.step if direction == "forward" else self.step["compensation"])["kubernetes"]

    def wanted(self, direction="forward"):
        """By object, the fields that it is to have."""
        call = self.call(direction)
        verb = next(verb for verb in _VERBS if verb in call)
        text = json.dumps(call[verb]).replace(
            VALUE, "{}{}.{}.{}".format(self.run.whole.name, self.run.item, *self.place)
        )
        manifests = json.loads(self.run.fill(text).replace(f'"{NULL}"', "null"))
        return {one["metadata"]["name"]: {(): None} if verb == "delete" else fields(one) for one in manifests}

    def added(self, name, path):
        """Whether the step made what the field lies in, which then goes whole or stays whole."""
        return any(self.changes.get((name, whole), (True,))[0] is None for whole in _around(path))


class Version(NamedTuple):
    number: int
    obj: dict | None
    fields: dict
    # By path, the value before.
    replaced: dict
    writer: Work | None


_NEVER_THERE = Version(0, None, {}, {}, None)


def _around(path):
    """The paths that say that its object, and its item if it is in one, are there."""
    return {(), (*path[:3], "f:name")}


def _is_ready(obj):
    status = obj.get("status", {})
    current = status.get("observedGeneration") == obj["metadata"]["generation"]
    return obj["kind"] != "Widget" or (current and status["conditions"][0]["status"] == "True")


def _content(obj):
    return obj and (obj.get("data"), obj.get("spec"), obj["metadata"].get("annotations"))


class ObjectModel:
    def __init__(self, model, server, objects, faults):
        self._model, self._objects, self._require, self._faults = model, objects, model.require, faults
        self._works = {}
        self._history = defaultdict(lambda: [_NEVER_THERE])
        # By (object, path), those whose changes are not undone. The last one's shows.
        self._writers = defaultdict(list)
        self._keys = {}
        objects.server.watchers.append(self._notice)
        server.watchers.append(self._notice_keys)
        model.on_status.append(self._check_status)

    def _notice_keys(self, kind, old, new):
        if kind is SECRETS and new:
            self._keys |= new["data"]

    def _since(self, name, number):
        """With the version that stood then."""
        versions = self._history[name]
        return versions[max(at for at, one in enumerate(versions) if one.number <= number) :]

    # What is really written

    def _notice(self, kind, old, new):
        name, request, work = (new or old)["metadata"]["name"], self._objects.writer, None
        before, after = self._history[name][-1].fields, fields(new)
        changed = {path: (before.get(path), after.get(path)) for path in before | after}
        changed = {path: values for path, values in changed.items() if values[0] != values[1]}
        if request and changed:
            send, run = request.send, self._model.runs[request.run.uid]
            work = self._works.get((request.run.uid, send.step, send.iteration))
            self._require(work, "wrote before its snapshot was stored", run, name)
            # Whoever has dealt with a step by hand answers for it.
            work = None if work is None or work.place in run.undone_by_hand else work
        if work and send.direction == "undo":
            self._model.undoes(run, work.place)
        if work and send.direction == "undo" and work.undoes_itself:
            self._check_undo(work, name, changed)
        else:
            for path in changed:
                self._writers[name, path].append(work)
            if work:
                self._check_write(work, send, name, changed)
                work.found.setdefault(name, old)
        replaced = {path: values[0] for path, values in changed.items()}
        self._history[name].append(Version(self._objects.server.version, new, after, replaced, work))

    def _check_write(self, work, send, name, changed):
        run, wanted = work.run, work.wanted(send.direction).get(name, {})
        asked = all(path in wanted and wanted[path] == new for path, (_, new) in changed.items())
        self._require(asked or (() in changed and changed[()][1] == wanted[()]), "wrote what was not asked", run, name)
        call, makes = work.call(send.direction), () in changed
        self._require(("patch" if makes else "create") not in call, "wrote what its verb does not allow", run, name)
        if not run.gone:
            stored = self._snapshot(work, send.direction)
            # Nothing could bring a Widget back.
            lost = [] if () in changed and "widget" in name else [old for old, _ in changed.values() if old]
            whole = name in stored and all(old is True or f'"{old}"' in stored for old in lost)
            self._require(whole, "wrote before its snapshot was stored", run, name)
        if send.direction == "forward":
            work.changes |= {(name, path): values for path, values in changed.items()}
            if send.command_id not in run.effects[work.place]:
                self._model.applies(run, work.place, send.command_id)

    def _snapshot(self, work, direction):
        sealed, trace = work.record.get(direction, {}).get("memo", {}).get("sealed"), work.run.status["trace_id"]
        root = work.run.obj["spec"].get("parent", {}).get("root_trace_id", trace)
        place = [NAMESPACE, root, trace, *map(str, work.place), direction]
        return json.dumps(Keyring(map(b64decode, self._keys.values())).open(sealed, place)) if sealed else ""

    def _check_undo(self, work, name, changed):
        run, deletes = work.run, changed.get(()) == (True, None)
        self._require(run.gone or run.status["phase"] != "COMPENSATED", "an undo came after COMPENSATED", run, name)
        if deletes:
            made = work.added(name, ()) and self._writers[name, ()][-1:] == [work]
            self._require(made, "deleted what it did not make", run, name)
            self._require(not self._may_hold_data(work, name, surely=True), "deleted what may hold data", run, name)
            self._require(not self._was_added_to(work, name), "deleted what another has added", run, name)
        for path, (now, restored) in changed.items():
            old, new = work.changes.get((name, path)) or self._taken_for_its_own(work, name, path, restored)
            # What was added to an object that the step made is checked above.
            if not (deletes and (name, path) not in work.changes):
                self._require(now == new, "an undo overwrote another's edit", run, (name, path, now))
                self._require(deletes or restored == old, "an undo restored a wrong value", run, (name, path, restored))
            writers = self._writers[name, path]
            if work in writers:
                del writers[writers.index(work) :]
            elif now is None and self._last_replaced(name, path) == restored:
                # It has taken another's removal back, so the writer before that shows again. An undo left none.
                del writers[-1:]
            else:
                writers.append(None)

    def _was_added_to(self, work, name):
        """Whoever wrote to it while the step waited is taken for its controller."""

        def has_added(version):
            entries = (version.obj or {"metadata": {}})["metadata"].get("managedFields", ())
            return any(one["manager"] == "someone" and one["fieldsV1"].keys() - {"f:metadata"} for one in entries)

        early = (one for one in self._since(name, work.began["forward"]) if one.number <= (work.succeeded or 0))
        is_allowed = work.call("forward").get("undo_deletes_data") or any(map(has_added, early))
        return has_added(self._history[name][-1]) and not is_allowed

    def _last_replaced(self, name, path):
        return next((one.replaced[path] for one in reversed(self._history[name]) if path in one.replaced), None)

    def _taken_for_its_own(self, work, name, path, restored):
        """A removal or a key does not show who made it. If the step's write was never seen to end, another's counts."""
        wanted, versions = work.wanted().get(name, {}), self._since(name, work.began["forward"])[1:]
        meant = None if wanted.get((), True) is None else wanted.get(path, False)
        happened = any(path in one.replaced and one.replaced[path] == restored for one in versions)
        return (restored, meant) if happened and "lands_by" in work.record["forward"] else (False, False)

    def _may_hold_data(self, work, name, surely):
        line, call = self._model.line(work.run), work.call("forward")
        # A root that completed without this run does not use what it made.
        in_use = all(one.completed for one in line)
        completed = in_use if surely else line[-1].completed or any(one.gone for one in line)
        return "widget" in name and work.added(name, ()) and completed and not call.get("undo_deletes_data")

    # What the operator says

    def _check_status(self, run, before):
        status, earlier = run.status, {(one["id"], one.get("iteration", 0)): one for one in before.get("steps", [])}
        for record in status.get("steps", []):
            place = record["id"], record.get("iteration", 0)
            if "kubernetes" not in (step := run.step(place) or {}):
                continue
            work = self._works.setdefault((run.obj["metadata"]["uid"], *place), Work(run, place, step))
            for direction in ("forward", "undo"):
                if direction in record:
                    work.began.setdefault(direction, self._objects.server.version)
            if record["phase"] != earlier.get(place, {}).get("phase") and place not in run.undone_by_hand:
                self._check_phase(work, record)
            if status.get("reason") == before.get("reason") == "AwaitingReady" and status["current_step"] == place[0]:
                self._check_wait(work, before)

    def _check_phase(self, work, record):
        run, phase = work.run, record["phase"]
        # The write that says so may also begin its undo.
        if "output" in record and work.succeeded is None:
            work.succeeded = self._objects.server.version
        if phase == "SUCCEEDED" and "note" not in record:
            self._require(not (unmet := self._unmet(work, "forward")), "COMPLETED is false", run, (work.place, unmet))
        if work.undoes_itself and (phase == "KEPT" or run.status.get("reason") == "UNDO_CONFLICT"):
            self._require(self._has_conflict(work), "a conflict with nobody", run, work.place)
        if phase in ("COMPENSATED", "KEPT") and "none" not in work.step.get("compensation", {}):
            left = self._left(work, record) if work.undoes_itself else self._unmet(work, "undo")
            self._require(not left, "COMPENSATED is false", run, (work.place, left))
            run.effects[work.place].clear()

    def _unmet(self, work, direction):
        """The objects that never were as the command wanted them, and ready if it waits for that."""
        call = work.call(direction)
        waits = call.get("wait", "get" not in call or "until" in call)

        def meets(name, version, wanted):
            # In an object that it makes, a null only leaves the field out.
            made = any(one.writer is work and one.replaced.get((), True) is None for one in self._history[name])
            asked = {path: value for path, value in wanted.items() if value or not (made and path)}
            if any(version.fields.get(path) != value for path, value in asked.items()) or (
                "create" in call and not made
            ):
                return False
            return not waits or (_is_ready(version.obj) if wanted[()] else version.obj is None)

        return [
            name
            for name, wanted in work.wanted(direction).items()
            if not any(meets(name, version, wanted) for version in self._since(name, work.began[direction]))
        ]

    def _by_others(self, work, name):
        """What the run's other steps have done, and undone by themselves, is nobody else's."""

        def is_own(other):
            undone = other and other.undoes_itself and other.place not in other.run.undone_by_hand
            return other is work or (undone and other.run is work.run and other.record["phase"] == "COMPENSATED")

        versions = self._since(name, work.began.get("forward", 0))[1:]
        return {path for version in versions if not is_own(version.writer) for path in version.replaced}

    def _has_conflict(self, work):
        for name, wanted in work.wanted().items():
            theirs = self._by_others(work, name)
            # After a crash, only its content tells an undo that it has made an object again.
            remade = wanted[()] is None and theirs
            overlap = {path[:3] for path in theirs} & {path[:3] for path in wanted}
            added_to = theirs and work.added(name, ())
            if remade or overlap or added_to or self._is_shared(work, name):
                return True
            if self._may_hold_data(work, name, surely=False):
                return True
        return False

    def _is_shared(self, work, name):
        """Another run has asked for the object too, since this step began."""
        own = f"saga-operator/{NAMESPACE}/{work.run.name}"
        versions = (one.obj for one in self._since(name, work.began.get("forward", 0)) if one.obj)
        entries = (entry for obj in versions for entry in obj["metadata"].get("managedFields", ()))
        return any(entry["operation"] == "Apply" and entry["manager"] != own for entry in entries)

    def _left(self, work, record):
        """What the undo should have put back."""
        kept = {one["name"] for one in record["undo"].get("changes", ()) if "left" in one and record["phase"] == "KEPT"}
        left = [
            (name, path)
            for name, path in work.changes
            if self._writers[name, path][-1:] == [work]
            # Another run's undo can bring it back just after this one has found it gone.
            and all(
                one.fields.get(path) == work.changes[name, path][1] for one in self._since(name, work.began["undo"])
            )
            and not (name in kept and (work.added(name, path) or {path, *_around(path)} & self._by_others(work, name)))
        ]
        for name, found in work.found.items():
            versions = self._since(name, work.began["undo"])
            if name in kept or self._by_others(work, name):
                continue
            if _content(found) != _content(versions[-1].obj if versions[-1].fields else None):
                left.append((name, "is not as it was"))
            elif found and _is_ready(found) and work.call("forward").get("wait", True):
                left += [] if _is_ready(versions[-1].obj) else [(name, "is not ready again")]
        return left

    def _check_wait(self, work, before):
        """Its reason may change with its objects, or with a fault, and that is all."""
        run, said = work.run, ("message", "updated_at", "conditions")
        if all(run.status.get(key) == before.get(key) for key in run.status | before if key not in said):
            work.rewordings += 1
            news = sum(len(self._since(name, work.began["forward"])) for name in work.wanted()) + self._faults()
            fresh = run.status.get("message") != before.get("message") and work.rewordings <= news
            self._require(fresh, "wrote while it waited", run, work.place)
