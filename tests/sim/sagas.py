"""Random definitions that use every kind of step, from careful authors and hurried ones.

A step's `description` tells the simulation whose service it calls; the operator does not read it.
"""

import itertools
from contextlib import contextmanager

from saga_operator.kube.api import CONNECTIONS, SAGAS, STEPS
from tests.sim.broker import CONNECTION
from tests.sim.node import GRACE
from tests.sim.objects import NAMESPACE, ROLES, WIDGETS
from tests.sim.passwords import LENGTH

# What a Kubernetes step writes, which differs for each execution, and how it removes a field.
VALUE, NULL = "$[[ step.input.value ]]", "$[[ null ]]"
ITEM = "$[[ item ]]"
# Services that are not ours. One gives each thing an id of its own; the other takes the caller's name for it.
BY_ID, BY_NAME = "by id", "by name"
# A third ignores the command ID, and its names are open to all.
MARKED = "marked"
OLDER = {"version": "0.9", "steps": [{"id": "old", "kind": "reason", "succeeded": {"cel": "true"}}]}
_OWN_ID = [
    {"from": "$.step.output.data.id"},
    {"from": "$.step.output.data.id"},
    {"from": "$.step.output.data.ID"},
    {"cel": "step.output.data.id"},
    {"template": "$[[ step.output.data.id ]]"},
    {"cel": "has(step.output.data.id) ? step.output.data.id : step.input.name"},
]
_SEARCHES = [
    {"http": {"service": "s", "path": "/search"}},
    {"http": {"service": "s", "path": "/search", "method": "GET"}, "happened": {"cel": "true"}},
    {"http": {"service": "s", "path": "/search", "method": "GET"}, "happened": {"cel": "size(output) > 0"}},
]


def _turn(id):
    return "$[[ iteration ]]" if id.startswith("in") else "0"


class Author:
    def __init__(self, random, dice, patient, focus, changes_objects):
        self._random, self._dice = random, dice
        self._timeout = "1d" if patient else "40s"
        self._patient, self._focus = patient, focus
        self._changes_objects = changes_objects
        # Only Kubernetes steps are safe from an operator that wakes late, so nobody else's service is called.
        self._hurried = self._chance(0.6, "hurried") and not changes_objects
        # Few, so that steps meet at them. Runs that share them can make each other fail.
        self._roles = random.sample(list(ROLES), random.randint(1, 3))
        self._roles = [role for role in ROLES if role in focus] or self._roles
        self._owner = "shared" if not patient and random.random() < 0.35 else "$[[ run.name ]]"
        # Within a branch or a list: how deep, and what sets an item's work apart from the others'.
        self._nested, self._item = 0, ""
        self._serial = itertools.count(10)
        # The bindings of a password that steps can read here, and of where it was made.
        self._password = None
        self._has_starter = True
        self.names = set()
        self.objects = []
        self.sagas = {}  # by name, with catalog steps written out

    def _chance(self, chance, feature=None):
        dice = self._dice(f"feature {feature}") if feature else self._random
        return dice.random() < (0.9 if feature in self._focus else chance)

    def _call(self, replies=True):
        retry = {"attempts": 20 if self._patient else self._random.randint(1, 2), "backoff": "1s"}
        call = {"http": {"service": "s"}}
        if self._chance(0.4):
            call = {"job": {"image": "i", "script": "s", "pod": {"terminationGracePeriodSeconds": GRACE}}}
        if replies and self._chance(0.12):
            call["reply"] = {"success": "Done", "failure": "Refused"}
        return call | {"timeout": self._timeout, "retry": retry}

    def _published(self):
        if not any(kind is CONNECTIONS for kind, _ in self.objects):
            self.objects.append((CONNECTIONS, CONNECTIONS.new(NAMESPACE, "bus") | {"spec": CONNECTION}))
        call = {name: part for name, part in self._call().items() if name in ("timeout", "retry")}
        return call | {
            "publish": {"connection": "bus", "topic": "commands"},
            "reply": {"success": "Done", "failure": "Refused"},
        }

    def _polled(self, call):
        if "reply" in call or "http" not in call or not self._chance(0.15, "poll"):
            return self._judged(call)
        poll = {"until": {"cel": "result.data.state != 'pending'"}}
        poll |= {"path": "/work/{id}", "with": {"id": {"from": "$.result.data.id"}}} if self._chance(0.5) else {}
        return call | {"http": call["http"] | {"poll": poll}, "succeeded": {"cel": "result.data.state == 'ready'"}}

    def _judged(self, call, keeps=None):
        """For a service that answers 200, or a script that exits with 0, whatever has happened."""
        if "reply" in call or not self._chance(0.25, "judged"):
            return call
        call = call | {"succeeded": {"cel": "result.data.result == 'done'"}}
        if self._chance(0.6):
            call["rejected"] = {"cel": "result.data.result == 'declined'", "message": "$[[ result.data.result ]]"}
        if self._chance(0.5):
            call["output"] = {name: {"from": f"$.result.data.{name}"} for name in keeps or ["result"]}
        return call

    def _named(self, role):
        self.names.add(name := f"{self._owner}-{role}")
        return {"apiVersion": ROLES[role].api_version, "kind": ROLES[role].name, "metadata": {"name": name}}

    def _manifest(self, role, value=VALUE):
        def some():
            keys = self._random.sample("abc", self._random.randint(1, 2))
            return {key: NULL if self._chance(0.25) else value for key in keys}

        if ROLES[role] is not WIDGETS:
            return self._named(role) | {"data": some()}
        parts = [{"name": name} | some() for name in self._random.sample("xyz", self._random.randint(1, 2))]
        return self._named(role) | {"spec": {"parts": parts} | (some() if self._chance(0.4) else {})}

    def _kubernetes(self, id, **call):
        value = {"template": f"$[[ run.name ]]{self._item}.{id}.{_turn(id)}"}
        step = {"kubernetes": {"service_account": "deployer"} | call, "with": {"value": value}}
        return step | {"timeout": self._timeout}

    def _change(self, id, must_undo):
        roles = self._random.sample(self._roles, self._random.randint(1, len(self._roles)))
        verb = self._random.choice(["apply", "apply", "apply", "create", "patch", "delete"])
        verb = "delete" if "delete" in self._focus and id != "s0" else verb
        # A patient author patches only what is never deleted, and a deleted Widget does not come back.
        if verb == "delete":
            fit = [role for role in roles if "map" in role or not (self._patient or (must_undo and "widget" in role))]
        elif verb == "create":
            unused = [role for role in roles if role.startswith("new") and f"{self._owner}-{role}" not in self.names]
            fit = [] if self._patient and id.startswith("in") else unused or roles * (not self._patient)
        else:
            fit = [role for role in roles if role in ("secret", "widget") or not self._patient]
        verb, roles = (verb, fit) if fit and verb != "apply" else ("apply", roles)
        call = {verb: [self._named(role) if verb == "delete" else self._manifest(role) for role in roles]}
        for option, chance in (
            ({"on_conflict": "keep"}, 0.35),
            ({"wait": False}, 0.2),
            ({"undo_deletes_data": True}, 0.3),
        ):
            call |= option if self._chance(chance) else {}
        step = self._kubernetes(id, **call)
        if self._chance(0.15):
            undo = {"apply": [self._manifest(role, "undone") for role in roles]}
            if verb in ("apply", "create") and self._chance(0.5):
                undo = {"delete": [self._named(role) for role in roles]}
            step["compensation"] = {"none": "harmless"} if self._chance(0.15) else {"kubernetes": undo}
        return step

    def _get(self, id):
        role = "secret" if self._patient else self._random.choice(self._roles)
        step = {"kind": "reason"} | self._kubernetes(id, get=[self._named(role)], wait=self._chance(0.5))
        # Only a Secret's values are sealed.
        return step | ({} if role == "secret" else {"output": {"kind": {"from": "$.result.data.objects[0].kind"}}})

    def _theirs(self, id, must_undo):
        kind = self._random.choice([BY_ID, BY_NAME])
        name = {
            "cel": f"saga.trace_id{' + item' * bool(self._item)} + '.{id}.' + "
            + ("string(iteration)" if id.startswith("in") else "'0'")
        }
        name = {"template": f"$[[ saga.trace_id ]]{self._item}.{id}.{_turn(id)}"} if self._chance(0.3) else name
        if self._chance(0.3, "marked"):
            return self._marked(name)
        step = self._judged(self._call(replies=False), ["id"] * (kind == BY_ID))
        step |= {"description": kind, "with": {"name": name}}
        undo = self._judged(self._call(replies=False))
        undo |= {"with": {"id": self._random.choice(_OWN_ID) if kind == BY_ID else name}}
        if "http" in undo and self._chance(0.5):
            undo["http"] = {"service": "s", "method": "DELETE", "path": "/things/{id}"}
        step |= {"compensation": undo} if must_undo or self._chance(0.6) else {}
        return step | ({"verify": self._random.choice(_SEARCHES)} if self._chance(0.4, "verify") else {})

    def _marked(self, name):
        verify = {"http": {"service": "s", "path": "/things", "method": "GET"}, "happened": {"cel": "true"}}
        return self._call(replies=False) | {
            "description": MARKED,
            "with": {"name": name, "mark": {"from": "$.step.mark"}},
            "verify": verify
            | {"timeout": self._timeout, "rejected": {"cel": "result.data.?mark.orValue('') != step.mark"}},
            "compensation": self._call(replies=False) | {"with": {"id": name}},
        }

    def _make_password(self):
        id = f"make{next(self._serial)}"
        source = {"template": f"$[[ saga.trace_id ]]{self._item}.{id}"}
        self._password = {"password": {"from": f"$.steps.{id}.output.data.password"}, "source": source}
        return {"id": id, "kind": "reason", "output": {"password": {"random": LENGTH}}}

    def _notify(self):
        occasions = self._random.sample(["completed", "compensated", "failed", "approval"], self._random.randint(2, 4))
        said = {name: {"from": f"$.run.{name}"} for name in ("at", "child", "step")}
        return {
            "at": occasions,
            "with": said,
            "http": {"service": self._random.choice(["s", "chat"])},
            "timeout": "60s",
        }

    def keeps_older(self, name):
        """Whether runs are to name no version."""
        if chosen := self._chance(0.25, "versions"):
            self.objects.append((SAGAS, SAGAS.new(NAMESPACE, f"{name}-older") | {"spec": OLDER | {"name": name}}))
        return chosen

    def _matched(self, id):
        """On a key that all runs share, or on one of its own for which there is an old event."""
        shared = id.startswith("in") or self._nested or self._chance(0.6)
        key = {"value": "shared"} if shared else {"cel": f"saga.id + '.{id}'"}
        return {"success": "Done", "failure": "Refused", "match": {"event": "$.data.order", "equals": key}}

    def _commit(self, id, must_undo):
        if self._changes_objects and self._chance(0.85):
            return self._change(id, must_undo)
        if self._hurried and self._chance(0.45, "theirs"):
            return self._theirs(id, must_undo)
        if "published" in self._focus and self._chance(0.7):
            return self._published() | {"with": self._password or {}, "compensation": self._published()}
        step = self._call()
        if self._hurried and self._chance(0.3, "matched"):
            step["reply"] = self._matched(id)
        step = self._polled(step) | ({"with": self._password} if self._password and self._chance(0.8) else {})
        if must_undo or self._chance(0.6):
            step["compensation"] = {"none": "harmless"} if self._chance(0.08) else self._polled(self._call())
        if self._chance(0.25, "verify"):
            step["verify"] = self._call(replies=False)
        return step

    def _simple(self, id, must_undo):
        match self._random.choices(["commit", "reason", "compute", "sleep", "event", "approval"], [28, 2, 1, 2, 2, 2])[
            0
        ]:
            case "commit":
                return self._commit(id, must_undo)
            case "reason":
                return self._get(id) if self._changes_objects else {"kind": "reason"} | self._call()
            case "compute":
                given = {"kind": "reason", "with": {"run": {"template": ["$[[ run.name ]]"]}}}
                return given | {"succeeded": {"cel": "result.data.run == [run.name]"}}
            case "sleep":
                return {"kind": "wait", "duration": "5s"}
            case "event":
                match = {"event": "$.data.for", "equals": {"from": "$.saga.trace_id"}}
                return {"kind": "wait", "reply": {"success": "Done", "match": match}, "timeout": self._timeout}
        return self._approval()

    def _approval(self):
        step = {"kind": "approval", "timeout": self._timeout}
        if self._chance(0.5, "approvers"):
            step |= {"prompt": "May $[[ run.name ]] go on?", "required": self._random.randint(1, 3)}
            step |= {"output_schema": {"properties": {"amount": {"type": "integer", "default": 1}}}}
            step |= {"not_starter": True} if self._has_starter and self._chance(0.5) else {}
        return step

    def _fan_out(self, index, depth, past_pivot):
        keep = self._chance(0.2, "keep")
        password = self._password
        self._password = password and {name: {"from": f"$.input.{name}"} for name in password}
        child, self._password = self.saga(depth + 1, may_pivot=keep or past_pivot), password
        spawn = {"saga_name": child, "saga_version": "1", "items_from": "$.input.items", "result_from": "$.saga.id"}
        spawn |= {"on_undo": "keep" if keep else "compensate"}
        spawn["input"] = {"items": {"value": [{"id": "x"}]}, "production": {"from": "$.input.production"}}
        spawn["input"] |= {"key": {"from": "$.item.id"}} | (password or {})
        spawn |= {"parallelism": 1} if self._chance(0.3) else {}
        steps = [{"id": f"fan{index}", "kind": "spawn_sagas", "spawn": spawn}]
        if not self._chance(0.2, "no join"):
            join = {"spawn_step_id": f"fan{index}"} | self._random.choice(
                [{}, {}, {"allow_zero_success": self._chance(0.5)}, {"min_success": 1}, *[{"min_success": "all"}] * 2]
            )
            join |= {"min_success": 1} if "allow_zero_success" not in join and self._chance(0, "quorum") else {}
            timeout = {"timeout": "8s"} if not self._patient and self._chance(0.2) else {}
            steps.append({"id": f"join{index}", "kind": "join_sagas", "join": join} | timeout)
        return steps

    @contextmanager
    def _within(self, own, item=""):
        """A careful author gives each branch and item objects of its own."""
        outer = self._owner, self._nested, self._item, self._password
        self._owner += f"-{own}" * (self._patient or self._chance(0.7))
        self._nested, self._item = self._nested + 1, item or self._item
        yield
        self._owner, self._nested, self._item, self._password = outer

    def _part(self, must_undo):
        steps = [self._make_password()] if self._password and self._chance(0.25) else []
        for number in itertools.islice(self._serial, self._random.choice([1, 1, 2])):
            if self._nested < 2 and self._chance(0.15, "nested"):
                return [*steps, {"id": f"p{number}"} | self._fan(f"p{number}", must_undo)]
            steps.append({"id": f"p{number}"} | self._plain(f"p{number}", number, must_undo))
        return steps

    def _fan(self, id, must_undo):
        random = self._random
        step = {"timeout": random.choice(["4s", "30s"])} if not self._patient and self._chance(0.15) else {}
        if not self._chance(0.6, "lists"):
            branches = {}
            for name in "xyz"[: random.choice([1, 2, 2, 2, 3])]:
                with self._within(id + name):
                    branches[name], password = self._part(must_undo), self._password
            # Later steps read what the last branch has made.
            self._password = password
            return step | {"kind": "parallel", "branches": branches}
        count = random.choice([0, 1, 2, 2] if self._nested else [0, 1, 2, 3, 3, 3, 4, 5])
        step |= {"kind": "for_each", "items": {"template": [f"{self._item}{id}i{index}" for index in range(count)]}}
        with self._within(ITEM, ITEM):
            step["steps"] = self._part(must_undo)
        step |= {"parallelism": random.randint(1, 2)} if self._chance(0.7) else {}
        step |= {"tolerate": random.choice([1, 2, "50%", "100%"])} if self._chance(0.5, "tolerate") else {}
        return step | ({"result": {"template": f"{ITEM}/$[[ index ]]"}} if self._chance(0.5) else {})

    def _plain(self, id, number, must_undo):
        if self._chance(0.06):
            body = [{"id": f"in{number}"} | self._simple(f"in{number}", must_undo)]
            return {"kind": "loop", "steps": body, "until": {"cel": "iteration == 1"}, "max_iterations": 2}
        step, tests = self._simple(id, must_undo), ["true", "false", "input.production == true"]
        return step | ({"when": {"cel": self._random.choice(tests)}} if self._chance(0.12) else {})

    def saga(self, depth=0, may_pivot=True, **spec):
        steps, past_pivot, fanned = [], False, False
        self._has_starter &= "trigger" not in spec
        if not depth and self._chance(0.12, "sensitive"):
            steps.append(self._make_password())
        for index in range(self._random.randint(1, 2 if depth else 3)):
            step = {"id": f"s{index}"}
            if depth < 2 and not fanned and self._chance(0.14, None if depth else "children"):
                steps += self._fan_out(index, depth, past_pivot)
                fanned = True
                continue
            if may_pivot and not past_pivot and self._chance(0.14, "pivot"):
                past_pivot = step["pivot"] = True
                step |= self._approval() if self._chance(0.2, "approvers") else self._commit(step["id"], False)
            elif self._chance(0.03) if depth else self._chance(0.3 if past_pivot else 0.1, "parts"):
                step |= self._fan(step["id"], not past_pivot)
            else:
                step |= self._plain(step["id"], index, not past_pivot)
            steps.append(step)
        if self._changes_objects and not self._patient and self._chance(0.15 if depth else 0.5):
            steps.append({"id": "check", "kind": "reason", "succeeded": {"cel": "false"}})
        if "trigger" in spec and self._chance(0.5):
            match = {"event": "$.data.key", "equals": {"from": "$.input.key"}}
            second = {"kind": "wait", "reply": {"success": "Placed", "match": match}, "timeout": self._timeout}
            steps.insert(0, {"id": "second"} | second)
        name = f"saga{len(self.sagas)}"
        spec |= {"version": "1", "steps": steps}
        if self._chance(0.4 if depth and self._hurried else 0.25, "child's lock" if depth else "lock"):
            # With a key for each item, two runs that list their items in another order cross.
            key = (
                {"from": "$.input.key"}
                if depth and not self._patient and self._chance(0.5)
                else {"value": f"key{depth}"}
            )
            spec["lock"] = key | {"timeout": "1d" if self._patient else "100s"}
        if not self._patient and self._chance(0.12):
            spec["timeout"] = self._random.choice(["3s", "20s"])
        if self._chance(0.15):
            spec["labels"] = {"of": {"from": "$.run.name"}}
        if self._chance(0.15, "notify"):
            spec["notify"] = [self._notify() for _ in range(self._random.randint(1, 2))]
        self.sagas[name] = spec
        listed = [self._maybe_from_catalog(name, step) for step in steps]
        self.objects.append((SAGAS, SAGAS.new(NAMESPACE, name) | {"spec": spec | {"steps": listed}}))
        return name

    def _maybe_from_catalog(self, saga, step):
        if "kind" in step or "password" in step.get("with", {}) or not self._chance(0.08):
            return step
        own = {key: step[key] for key in ("id", "pivot", "when") if key in step}
        name, body = f"{saga}-{step['id']}", {key: value for key, value in step.items() if key not in own}
        self.objects.append((STEPS, STEPS.new(NAMESPACE, name) | {"spec": body | {"version": "1"}}))
        return own | {"use": name, "version": "1"}
