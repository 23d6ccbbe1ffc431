"""The objects that Kubernetes steps change, their controller, and the others who change them too."""

import itertools
from copy import deepcopy

from saga_operator.api.objects import Resource, Shape
from saga_operator.kube.api import CONFIG_MAPS, RUNS, SECRETS, ApiError, Kind, deleting
from tests.sim.clock import later
from tests.sim.server import Server

NAMESPACE = "sim"
WIDGETS = Kind("example.com/v1", "Widget", "widgets")
KINDS = {kind.name: kind for kind in (CONFIG_MAPS, SECRETS, WIDGETS)}
_PARTS = Shape({"spec": Shape({"parts": Shape(keys={"name": None})})})
RESOURCES = {
    name: Resource(kind.api_version, name, kind.plural, True, kind is WIDGETS, _PARTS) for name, kind in KINDS.items()
}
# An object's name is a run's name, or "shared", and one of these. The first three are there before the run.
ROLES = {"map": CONFIG_MAPS, "secret": SECRETS, "widget": WIDGETS, "newmap": CONFIG_MAPS, "newwidget": WIDGETS}
# Every value that no run wrote begins so, and none may show in a status.
PRIVATE = "private-"


def _item(item):
    return f'k:{{"name":"{item["name"]}"}}'


def fields(obj):
    """Each single value by its path, spelt as in managedFields. The empty path says that the object is there."""

    def walk(value, path):
        if isinstance(value, dict):
            for name, inner in value.items():
                walk(inner, (*path, f"f:{name}"))
        elif isinstance(value, list):
            for item in value:
                walk(item, (*path, _item(item)))
        else:
            found[path] = value

    if obj is None or deleting(obj):
        return {}
    found = {(): True}
    walk({key: obj[key] for key in ("data", "spec") if key in obj}, ())
    walk(obj["metadata"].get("annotations", {}), ("f:metadata", "f:annotations"))
    return found


def _owned(old, new, manager):
    """Whoever changes a value owns it."""

    def paths(tree, path):
        return [one for key, inner in tree.items() for one in paths(inner, (*path, key))] if tree else [path]

    before, after, trees = fields(old), fields(new), {}
    entries = [entry for entry in new["metadata"].get("managedFields", ()) if entry]
    applied = [entry for entry in entries if entry["operation"] == "Apply"]
    entries = [entry for entry in entries if entry not in applied]
    owners = {path: entry["manager"] for entry in entries for path in paths(entry["fieldsV1"], ())}
    owners |= {path: manager for path, value in after.items() if before.get(path) != value}
    # One who has applied a value shares it until it changes.
    shared = [(path, entry["manager"]) for entry in applied for path in paths(entry["fieldsV1"], ())]
    shared = [(path, name) for path, name in shared if before.get(path) == after.get(path)]
    for path, name in sorted(one for one in (*owners.items(), *shared) if one[0] and one[0] in after):
        node = trees.setdefault(name, {})
        for element in path:
            node = node.setdefault(element, {})
    heads = {name: {"manager": name, "operation": "Update"} for name in trees} | {
        one["manager"]: one for one in applied
    }
    entries = [heads[name] | {"fieldsV1": tree} for name, tree in sorted(trees.items())]
    return new | {"metadata": new["metadata"] | {"managedFields": entries}}


class Objects:
    def __init__(self, runs, trouble, names):
        """`names(run)` are those that its steps may use."""
        self.server, self._trouble, self._random = Server(), trouble, trouble.dice("objects")
        # The attempt whose write is being stored. None for anyone else's.
        self.writer = None
        self._names, self._serial, self._earlier = names, itertools.count(), {}
        self.server.watchers.append(self._control)
        runs.watchers.append(self._notice)

    # The API server

    def get(self, kind, name):
        return self.server.get(kind, NAMESPACE, name)

    def create(self, kind, body, manager, dry_run=False):
        name = body["metadata"]["name"]
        if dry_run and self.get(kind, name):
            raise ApiError(409, f'{kind.plural} "{name}" already exists')
        body = _owned(None, body, manager)
        return body if dry_run else self.server.create(kind, body)

    def update(self, kind, current, wanted, manager, dry_run=False):
        old = self.server.current(kind, current)
        new = _owned(old, wanted, manager)
        new["metadata"]["generation"] += new.get("spec") != old.get("spec")
        return new if dry_run else self.server.replace(kind, new)

    def delete(self, kind, current, dry_run=False):
        self.server.current(kind, current)
        if not dry_run:
            self.server.delete(kind, current)

    # Its controllers

    def _soon(self, action, *arguments):
        later(self._random.choice([0.01, 0.5, 4, 20]) * self._random.random(), action, *arguments)

    def _control(self, kind, old, new):
        if new and deleting(new):
            self._soon(self.server.change, kind, new, {"metadata": {"finalizers": []}})
        elif kind is WIDGETS and new and (not old or new["spec"] != old["spec"]):
            conditions = [{"type": "Ready", "status": "True"}]
            if self._trouble.strikes("object never ready"):
                conditions = [{"type": "Ready", "status": "False"}]
                conditions += [{"type": "Stalled", "status": "True"}] * self._random.randint(0, 1)
            self._soon(self._report, new, conditions)
        if old and self.writer:
            self._earlier[old["metadata"]["name"]] = old

    def _report(self, widget, conditions):
        latest, generation = self.server.latest(WIDGETS, widget), widget["metadata"]["generation"]
        if latest and latest["metadata"]["generation"] == generation:
            self.server.change(
                WIDGETS, latest, {"status": {"observedGeneration": generation, "conditions": conditions}}
            )

    # Others

    def _value(self):
        return f"{PRIVATE}{next(self._serial)}"

    def _new(self, name):
        kind, value = ROLES[name.rpartition("-")[2]], self._value
        made = kind.new(NAMESPACE, name, **{"finalizers": ["example.com/slow"]} if self._random.random() < 0.2 else {})
        if kind is not WIDGETS:
            return made | {"data": {"a": value(), "b": value()}}
        return made | {"spec": {"a": value(), "parts": [{"name": part, "a": value()} for part in "xy"]}}

    def _notice(self, kind, old, new):
        if kind is RUNS and old is None:
            for name in sorted(self._names(new)):
                role = name.rpartition("-")[2]
                if not role.startswith("new") and name not in self._earlier:
                    self._earlier[name] = made = self.create(ROLES[role], self._new(name), "owner")
                    if role == "widget":
                        self._report(made, [{"type": "Ready", "status": "True"}])

    def endanger(self, kind, name, manifests):
        for manifest in manifests:
            if manifest["metadata"]["name"] == name and self._trouble.strikes("field contested"):
                self._soon(self._contest, kind, manifest)
        for fault, action in (("edited", self._edit), ("replaced", self._replace), ("deleted", self._delete)):
            if self._trouble.strikes(f"object {fault}"):
                self._soon(action, kind, name)

    def _edit(self, kind, name):
        if (current := self.get(kind, name)) is None or deleting(current):
            return
        wanted, random = deepcopy(current), self._random
        part = "spec" if kind is WIDGETS else "data"
        holder = wanted.setdefault(part, {})
        items = holder.get("parts", [])
        match random.choice(["set", "set", "set", "remove", "drop an item", "take back"]):
            case "set":
                random.choice([holder, *items])[random.choice("abc")] = self._value()
            case "remove":
                random.choice([holder, *items]).pop(random.choice("abc"), None)
            case "drop an item" if items:
                items.remove(random.choice(items))
            case "take back":
                wanted[part] = self._earlier.get(name, wanted).get(part, {})
        self.update(kind, current, wanted, "someone")

    def _contest(self, kind, manifest):
        """Sets a field that the step names, whether or not the step had to change it."""
        current, paths = self.get(kind, manifest["metadata"]["name"]), fields(manifest)
        leaves = [path for path in paths if path and path[-1] != "f:name"]
        if not leaves or current is None or deleting(current):
            return
        path, wanted = self._random.choice(leaves), deepcopy(current)
        holders = [wanted.setdefault(path[0][2:], {})]
        if "f:parts" in path:
            holders = [item for item in holders[0].get("parts", []) if _item(item) in path]
        for holder in holders:
            holder[path[-1][2:]] = self._value()
        self.update(kind, current, wanted, "someone")

    def _delete(self, kind, name):
        if current := self.get(kind, name):
            self.server.delete(kind, current)

    def _replace(self, kind, name):
        """By a copy without the mark, or by something else."""
        current, made = self.get(kind, name), self._new(name)
        if current and self._random.random() < 0.5:
            made |= {key: current[key] for key in ("data", "spec") if key in current}
        self._delete(kind, name)
        if not self.get(kind, name):
            self.create(kind, made, "someone")
