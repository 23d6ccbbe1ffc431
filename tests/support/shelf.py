"""A service with a state that a probe can print, and flaws to plant in it. And `saga test`, as users run it."""

import json
import threading
from dataclasses import dataclass
from itertools import count
from urllib.parse import unquote
from xml.etree import ElementTree

from saga_operator.api import names
from saga_operator.kube.api import SAGAS
from saga_operator.plan.cases import WORDS
from tests.support.examples import EXAMPLES
from tests.support.lab import SAGA, sh, unique

CASES = {words: fault for fault, words in WORDS.items()} | {
    "succeeds": "succeeds",
    "succeeds as far as it is tried": "whole-run",
}
EVERY = [case for case in CASES.values() if case not in ("whole-run", "every-time")]


def for_tests(lab, value="true"):
    lab.admin.request("PATCH", f"/api/v1/namespaces/{lab.namespace}", {"metadata": {"labels": {names.TEST: value}}})


class Shelf:
    """`put` stores a row and an index under a name, `take` removes them, and `find` looks for them."""

    def __init__(self, lab, *there):
        self.flaws, self.lines = {}, [f"{name} {part} 0" for name in there for part in ("row", "index")]
        self.lab, self.file = lab, lab.folder / unique("shelf")
        self.probe = f"cat {self.file}"
        self._first, self._ids, self._made, self._taken = list(self.lines), count(1), {}, set()
        self._lock = threading.Lock()
        self._write()
        lab.ledger.answer(None, self._serve)

    @property
    def reset(self):
        return f"python -c 'import urllib.request as u; u.urlopen(\"http://{self.lab.ledger.host}:{self.lab.ledger.port}/reset/all\")'"

    def step(self, id, name=None, verify=False, **fields):
        def call(verb, **more):
            return {"http": {"service": "ledger", "path": f"/{verb}/{{name}}", **more}}

        step = {"id": id, "with": {"name": name or {"value": id}}, **call("put"), "compensation": call("take")}
        asks = call("find", method="GET") | {"happened": {"cel": "output.found"}}
        return step | ({"verify": asks} if verify else {}) | fields

    def _write(self):
        self.file.write_text("".join(f"{line}\n" for line in sorted(self.lines)))

    def _serve(self, call):
        verb, _, name = unquote(call.name).partition("/")
        with self._lock:
            answer = getattr(self, f"_{verb}")(call, name, self.flaws.get(name))
            self._write()
        return answer

    def _of(self, name):
        return [line for line in self.lines if line.split()[0] == name]

    def _put(self, call, name, flaw):
        if flaw == "deletes what was there" and self._of(name):
            return 200, {"id": 0}
        if call.command_id not in self._made or flaw == "does not dedupe":
            made = self._made[call.command_id] = next(self._ids)
            self.lines += [f"{name} row {made}", f"{name} index {made}"]
        return 200, {"id": self._made[call.command_id]}

    def _take(self, call, name, flaw):
        found, again = self._of(name), call.command_id in self._taken
        if (flaw == "fails on nothing" and not (found or again)) or (flaw == "fails the second time" and again):
            return 500, {"message": "no such row"}
        gone = {"does nothing": [], "undoes half": [line for line in found if " row " in line]}.get(flaw, found)
        self.lines = [line for line in self.lines if line not in gone]
        self._taken.add(call.command_id)
        return 200, {}

    def _find(self, call, name, flaw):
        return 200, {"found": {"always says yes": True, "always says no": False}.get(flaw, bool(self._of(name)))}

    def _reset(self, call, name, flaw):
        self.lines = list(self._first)
        return 200, {}


def definition(*steps, name="tenant", **spec):
    return SAGAS.new("elsewhere", name) | {"spec": {"version": "1", "steps": list(steps)} | spec}


def write(lab, *manifests):
    file = lab.folder / f"{unique('saga')}.yaml"
    file.write_text("\n---\n".join(map(json.dumps, manifests)))
    return file


@dataclass
class Tested:
    code: int
    out: str
    # By step and case, from the JUnit file.
    cases: dict

    def outcome(self, *tags):
        return [key for key, (tag, _) in self.cases.items() if tag in tags]

    @property
    def bad(self):
        return self.outcome("failure", "error")

    @property
    def passed(self):
        return self.outcome("passed")


def saga_test(lab, *words, code=0, **options):
    junit = lab.folder / unique("junit")
    done = sh(*SAGA, "test", "-n", lab.namespace, *words, "--junit", junit, check=False, timeout=900, **options)
    out, cases = done.stdout + done.stderr, {}
    assert done.returncode == code and "Traceback" not in out, out
    for case in ElementTree.parse(junit).iter("testcase") if junit.exists() and junit.stat().st_size else ():
        key = case.get("classname").partition(".")[2], CASES.get(case.get("name"), case.get("name"))
        cases[key] = (case[0].tag, case[0].get("message")) if len(case) else ("passed", "")
    return Tested(done.returncode, out, cases)


def all_cases(*steps, nested=()):
    cases = [(step, case) for step in (*steps, *nested) for case in EVERY + ["every-time"] * (step in nested)]
    return [*cases, ("", "whole-run")]


def example_test(lab, example, *words, of="", **options):
    """With the example's own probe, whose arguments are `of`."""
    for_tests(lab)
    return saga_test(lab, EXAMPLES / example, "--probe", f"{EXAMPLES / example}/probe.sh {of}", *words, **options)
