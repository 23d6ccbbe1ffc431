"""What the steps do. Our services keep their side of the contract; theirs do not know of it. All are unreliable."""

import asyncio
import itertools
import json
from base64 import b64decode
from urllib.parse import unquote

from saga_operator.api import names
from saga_operator.executors.attempts import Answered, Broken, Form
from saga_operator.kube.api import EVENTS, RUNS, SECRETS
from tests.sim.broker import Topic
from tests.sim.clock import later
from tests.sim.model import thing_id
from tests.sim.objects import NAMESPACE, PRIVATE
from tests.sim.passwords import Passwords
from tests.sim.receivers import Receivers
from tests.sim.replica import LATEST
from tests.sim.sagas import BY_ID, BY_NAME, MARKED

_CODES = {"yes": (0, 200), "no": (65, 404), "error": (1, 500), "exists": (1, 409), "taken": (65, 422), "ok": (0, 200)}
# How long their requests can take: within http.timeout, even if the operator is LATEST late in sending one.
_SLOWEST = 17


class Execution:
    """One attempt, from the step's side. `forward` and `handle` are what it was sent to find its step's effect by."""

    def __init__(self, steps, run, place, direction, command, forward, handle):
        self._steps, self._run, self._place = steps, run, place
        self._direction, self._command = direction, command
        step = run.step(place) or {}
        self._call = {"forward": step, "verify": step.get("verify"), "undo": step.get("compensation")}[direction] or {}
        self.theirs = step.get("description")
        self._handle = handle if self.theirs else forward
        self.output = {}
        # Its service tells in the body how it went, under a 200 or an exit code of 0.
        self._judged = step if direction == "verify" and not self.theirs else self._call
        self._refused = False
        trouble = steps.trouble
        if self.theirs == MARKED and place not in run.taken:
            run.taken[place] = trouble.strikes("name taken")
        self._fate = "works"
        if trouble.strikes("step fails" if direction == "forward" else "undo fails"):
            self._fate = trouble.random.choice(["rejects", "rejects", "dies before", "dies after", "hangs", "garbles"])
            # A verify that says no has to mean it.
            self._fate = "dies before" if (direction, self._fate) == ("verify", "rejects") else self._fate
        self.seconds = 100 if self._fate == "hangs" else trouble.random.uniform(0, trouble.random.choice([3, 3, 15]))

    def work(self):
        """Does it, or with a reply sets it going. Returns one of _CODES."""
        run, forward, judged = self._run, self._direction == "forward", self._judged
        was_done = bool(run.effects[self._place])
        answer = self._work()
        self._refused = answer == "no"
        if isinstance(self.output, dict) and "output" in judged:
            self.output |= {"token": f"{PRIVATE}token"}
        if "poll" in judged.get("http", {}):
            self.output |= {"id": self._command, "state": "ready" if self._direction == "verify" else "pending"}
            return answer
        if "succeeded" not in judged or answer == "exists" or (self._direction == "verify" and answer != "yes"):
            return answer
        if forward and not was_done and run.effects[self._place]:
            (run.botched.add if answer == "error" else run.botched.discard)(self._place)
        botched = self._place in run.botched and self._direction != "undo"
        self.output |= {"result": {"yes": "broken" if botched else "done", "no": "declined", "error": "broken"}[answer]}
        self._refused &= "rejected" in judged
        return "ok"

    def _work(self):
        if self._fate in ("rejects", "dies before") and not ("reply" in self._call and self._fate == "rejects"):
            return "no" if self._fate == "rejects" else "error"
        if "reply" in self._call:
            later(self._steps.trouble.random.uniform(0, self._steps.trouble.random.choice([0.01, 5])), self._reply)
            answer = "yes"
        elif "poll" in self._call.get("http", {}):
            if self._steps.work.get(self._command, "failed") == "failed":
                self._steps.work[self._command] = "pending"
                later(
                    self._steps.trouble.random.uniform(0, self._steps.trouble.random.choice([1, 20, 50])), self._finish
                )
            answer = "yes"
        else:
            answer = self._effect()
        return "error" if self._fate == "dies after" else answer

    def _finish(self):
        # The first answer may still be on its way.
        first = self.output
        done = not self._steps.trouble.strikes("work fails later") and self._effect() == "yes"
        self.output = first
        self._steps.work[self._command] = "ready" if done else "failed"

    def _under_a_name(self):
        """It takes no notice of the command ID. A second create is refused, whoever made the first."""
        model, run, place = self._steps.model, self._run, self._place
        there = run.effects[place] or run.taken[place]
        if self._direction == "verify":
            # What a person has done by hand may never have been sent a mark.
            mark = self._steps.marks.get((run.name, place)) if run.effects[place] else "another"
            self.output = {"mark": mark} if there else {}
            return "yes" if there else "no"
        if self._direction == "undo":
            # With either, a person says that it is this run's.
            vouched = run.by_hand(place[0]) or run.by_hand(place[0], "retry")
            model.require(vouched or not run.taken[place], "deleted another's thing", run, place)
            model.removes(run, self._handle)
        elif there:
            return "taken"
        else:
            model.applies(run, place, self._command)
        return "yes"

    def _effect(self):
        model, run = self._steps.model, self._run
        standing = run.effects[self._place]
        if self.theirs == MARKED:
            return self._under_a_name()
        if self._direction == "verify" and self.theirs:
            self.output = [{"id": thing_id(command)} for command in standing]
        elif self._direction == "verify":
            return "yes" if standing else "no"
        elif self._direction == "undo":
            # It succeeds whether or not it finds anything. Only ours will then refuse the step.
            run.barred.update([] if self.theirs else [self._handle])
            model.removes(run, self._handle)
        elif self._command in run.barred:
            return "no"
        elif (
            self._command in standing
            and self.theirs == BY_NAME
            and self._steps.trouble.strikes("second create refused")
        ):
            return "exists"
        elif "kind" not in self._call:
            self.output = {"id": thing_id(self._command)} if self.theirs == BY_ID else {}
            if self._command not in standing:
                model.applies(run, self._place, self._command)
        return "yes"

    def _reply(self):
        run, forward = self._run, self._direction == "forward"
        if self._fate == "rejects" and forward and not run.effects[self._place]:
            run.barred.add(self._command)
        done = (self._fate != "rejects" or forward) and self._effect() == "yes"
        key = self._call["reply"].get("match", {}).get("equals")
        if key is None:
            address = {"subject": self._command}
        elif "value" in key:
            address = {"subject": self._command, "data": {"order": key["value"]}}
        else:
            address = {"data": {"order": f"{run.status['saga_id']}.{self._place[0]}"}}
        if not self._steps.trouble.strikes("answer lost"):
            way = self._steps.replies if "publish" in self._call else self._steps
            way.emit("Done" if done else "Refused", **address)

    def answered(self):
        if self._direction == "forward":
            self._run.said_no[self._place].append(self._refused)


class Container(Execution):
    def start(self):
        self._answer = None
        self._timer = later(self.seconds * self._steps.trouble.random.random() * 0.99, self._act)
        return self

    def _act(self):
        self._answer = self.work()

    def kill(self):
        self._timer.cancel()
        self._run.containers -= 1

    def finish(self):
        if self._answer is None:
            self._act()
        self.kill()
        self.answered()
        return _CODES[self._answer][0], "{cut" if self._fate == "garbles" else json.dumps(self.output)


class Steps:
    def __init__(self, server, model, trouble):
        self.server, self.model, self.trouble = server, model, trouble
        self._serial = itertools.count()
        self.receivers, self._passwords = Receivers(model, trouble), Passwords(model, server)
        # By command ID, how the work stands that a service has taken on.
        self.work = {}
        # By run and place, the mark that a step was sent.
        self.marks = {}
        self.replies = Topic(trouble)
        server.watchers.append(self._notice)

    def _notice(self, kind, old, new):
        """Replies to some earlier business under the same key, stored just as the run is."""
        if kind is RUNS and old is None:
            spec = new["spec"]
            saga_id = f"{spec['saga_name']}:{spec.get('trigger', {}).get('key', new['metadata']['name'])}"
            for (step, _), call in self.model.runs[new["metadata"]["uid"]].executions():
                if "cel" in call.get("reply", {}).get("match", {}).get("equals", {}):
                    self.emit(self.trouble.random.choice(["Done", "Refused"]), data={"order": f"{saga_id}.{step}"})

    def emit(self, kind, **fields):
        spec = {"id": str(next(self._serial)), "source": "sim", "type": kind} | fields

        def store():
            self.server.create(EVENTS, EVENTS.new(NAMESPACE, f"event{next(self._serial)}") | {"spec": spec})

        store()
        if self.trouble.strikes("event repeated"):
            later(self.trouble.random.uniform(0, 20), store)

    def launch(self, job):
        labels = job["metadata"]["labels"]
        env = {one["name"]: self._value_of(one) for one in job["spec"]["template"]["spec"]["containers"][0]["env"]}
        run, direction = self.model.runs[labels[names.RUN_UID]], labels[names.DIRECTION]
        place = labels[names.STEP], int(labels[names.ITERATION])
        self.model.begins(run, place, direction, job["metadata"]["name"], container=True)
        self.marks[run.name, place] = env.get("SAGA_IN_MARK")
        if "SAGA_IN_PASSWORD" in env:
            self._passwords.receive(run, env["SAGA_IN_SOURCE"], env["SAGA_IN_PASSWORD"])
        sent = env["SAGA_COMMAND_ID"], env.get("SAGA_FORWARD_COMMAND_ID"), env.get("SAGA_IN_ID")
        return Container(self, run, place, direction, *sent).start()

    def _value_of(self, variable):
        if "value" in variable:
            return variable["value"]
        place = variable["valueFrom"]["secretKeyRef"]
        return b64decode(self.server.get(SECRETS, NAMESPACE, place["name"])["data"][place["key"]]).decode()

    async def poll(self, call):
        name, trouble = call.request.send.name, self.trouble
        await asyncio.sleep(trouble.latency())
        if trouble.strikes("poll fails"):
            code, form = trouble.random.choice([(404, Form.JSON), (503, Form.JSON), (200, Form.PAGE)])
            return Answered(name, code=code, output={}, form=form), None
        return Answered(name, code=200, output={"state": self.work[call.url.name]}), None

    def begins(self, request):
        send, run = request.send, self.model.runs[request.run.uid]
        self.model.begins(run, place := (send.step, send.iteration), send.direction, send.name, container=False)
        if send.direction == "forward":
            self.marks[run.name, place] = send.payload.input.get("mark")
        return run, place

    def published(self, request, message):
        (run, place), headers, body = self.begins(request), message.headers, json.loads(message.body)
        command, forward = headers["ce_id"], headers.get("Saga-Forward-Command-Id")
        self.model.require(message.key.decode() == (forward or command), "an undo has another key than its step", run)
        if "password" in body:
            self._passwords.receive(run, body["source"], body["password"])
        return Execution(self, run, place, request.send.direction, command, forward, None)

    async def request(self, request):
        (run, place), send, trouble = self.begins(request), request.send, self.trouble
        path, body = send.payload.path, json.loads(send.payload.body or "{}")
        handle = unquote(path.removeprefix("/things/")) if path.startswith("/things/") else body.get("id")
        execution = Execution(self, run, place, send.direction, send.command_id, send.forward_id, handle)
        request.departures += 1
        if "password" in body:
            self._passwords.receive(run, body["source"], body["password"])
        # The service goes on whether or not anyone still waits for it.
        latest = _SLOWEST if execution.theirs else LATEST
        if trouble.strikes("answer lost") or execution.seconds > 30:
            later(trouble.random.uniform(0, latest), execution.work)
            await asyncio.sleep(trouble.random.choice([0.1, 30]))
            return Broken(send.name, "Unanswered", "injected")
        if execution.theirs and trouble.strikes("proxy answers"):
            return await self._from_proxy(send, execution)
        answers, takes = [], execution.seconds / (1 if execution.theirs else 10)
        later(takes, lambda: answers.append(execution.work()))
        await asyncio.sleep(takes + 0.01)
        execution.answered()
        output = execution.output | {"echo": f"is {body['password']}"} if "password" in body else execution.output
        # To a repeated DELETE a 404 says that the thing is gone, and steps do not lie.
        repeated = (answers[0], send.direction) == ("no", "undo") and send.attempt > 1
        code = 403 if repeated else _CODES[answers[0]][1]
        if execution.theirs == MARKED and answers[0] in ("taken", "error") and trouble.strikes("error under a 200"):
            code, output = trouble.random.choice([200, 401]) if send.direction == "verify" else 200, {"error": "no"}
        return Answered(send.name, code=code, output=output, details={"status": code})

    async def _from_proxy(self, send, execution):
        """Whatever it says, the service behind it may do the work, now or later, or not at all."""
        random = self.trouble.random
        code, fields = random.choice(
            [(502, {}), (503, {}), (504, {}), (303, {}), (200, {"form": Form.PAGE}), (202, {"points_on": True})]
        )
        if random.random() < 0.6:
            later(0 if code in (200, 303) else random.uniform(0, _SLOWEST), execution.work)
        await asyncio.sleep(0.1)
        return Answered(send.name, code=code, output={}, **fields)
