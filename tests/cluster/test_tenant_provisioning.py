"""examples/tenant-provisioning, applied as it stands, against real Gitea and Vault. What they hold is the judge.

A lost answer costs half a minute of waiting, so a test's cases run side by side, each with a tenant of its own.
"""

import json
import os
import threading
from base64 import b64decode, b64encode

import pytest

from saga_operator.kube.api import PODS, SECRETS
from tests.support import programs
from tests.support.examples import EXAMPLES, saga
from tests.support.lab import eventually, unique
from tests.support.servers import expose
from tests.support.shelf import all_cases, example_test

EXAMPLE = EXAMPLES / "tenant-provisioning"
STEPS = ("user", "repository", "mount", "store")
NOTHING = dict.fromkeys((*STEPS, "secret"))


@pytest.fixture(scope="module")
def servers():
    with programs.gitea() as gitea, programs.vault() as vault:
        vault.ask("PUT", "/v1/sys/policies/acl/sagas", {"policy": (EXAMPLE / "vault-policy.hcl").read_text()})
        yield gitea, vault


class World:
    """The example's runs, and a proxy between them and the servers. A run has its tenant's name."""

    def __init__(self, lab, gitea, vault):
        self.lab, self.gitea, self.vault = lab, gitea, vault
        # By (tenant, direction, step): what happens once, in the place of passing an answer on.
        self.instead, self.down = {}, set()
        lab.ledger.answer(None, self._relay)
        for name in ("gitea", "vault"):
            expose(lab, lab.ledger.port, name)
        token = vault.ask("POST", "/v1/auth/token/create", {"policies": ["sagas"]})["auth"]["client_token"]
        tokens = {"gitea": gitea.authorization.split()[1], "vault": token}
        lab.create(SECRETS, "provisioning-tokens", {"labels": {"sagaoperator.dev/http": "true"}}, stringData=tokens)
        lab.kubectl("apply", "-f", EXAMPLE)

    def _relay(self, call):
        *_, direction, _, step = call.headers["ce-type"].split(".")
        if (case := (call.run, direction, step)) in self.down:
            return 503, {}
        server = self.gitea if call.name.startswith("api/") else self.vault
        answer = server.send(call.method, f"/{call.name}", call.body or None, call.headers["Authorization"])
        return self.instead.pop(case)() if case in self.instead else answer

    def lose(self, tenant, direction, step):
        self.instead[tenant, direction, step] = lambda: None

    def start(self, tenant):
        return self.lab.start("provision-tenant", {"tenant": tenant, "email": f"{tenant}@example.com"}, name=tenant)

    def end(self, tenant, phase):
        status = self.lab.end(tenant, timeout=300)
        assert status["phase"] == phase, status["message"]
        return status

    def held(self, tenant):
        return {
            "user": self.gitea.ask("GET", f"/api/v1/users/{tenant}", absent=[404]),
            "repository": self.gitea.ask("GET", f"/api/v1/repos/{tenant}/app", absent=[404]),
            "mount": self.vault.ask("GET", "/v1/sys/mounts")["data"].get(f"tenants/{tenant}/"),
            "store": (self.vault.ask("GET", f"/v1/tenants/{tenant}/gitea", absent=[404]) or {}).get("data"),
            "secret": self.lab.get(f"tenant-{tenant}", SECRETS),
        }

    def assert_provisioned(self, tenant):
        self.end(tenant, "COMPLETED")
        held = self.held(tenant)
        login = {key: b64decode(value).decode() for key, value in held["secret"]["data"].items()}
        assert held["store"] == login and held["repository"]["private"]
        signed_in = [
            self.gitea.send("GET", f"/api/v1/repos/{tenant}/app", None, programs.basic(login["username"], word))[0]
            for word in (login["password"], "wrong")
        ]
        assert signed_in == [200, 401]
        return login["password"]

    def take(self, step):
        """A new tenant's name, for which someone else has already made what the step makes."""
        tenant = unique(f"their-{step}")
        if step == "user":
            user = {"username": tenant, "email": f"{tenant}@example.org", "password": "their own password"}
            self.gitea.ask("POST", "/api/v1/admin/users", user)
        elif step == "mount":
            self.vault.ask("POST", f"/v1/sys/mounts/tenants/{tenant}", {"type": "kv"})
            self.vault.ask("PUT", f"/v1/tenants/{tenant}/gitea", {"password": "theirs"})
        else:
            self.lab.create(SECRETS, f"tenant-{tenant}", stringData={"password": "theirs"})
        before = self.held(tenant)
        assert before[step]
        return tenant, before


@pytest.fixture
def world(servers, new_lab):
    return World(new_lab(), *servers)


def test_it_is_short_and_has_no_job():
    text = (EXAMPLE / "saga.yaml").read_text()
    assert len(text.splitlines()) < 60 and "job:" not in text


def test_a_tenant_is_provisioned_and_undone_and_a_name_that_is_taken_is_left_alone(world):
    lab, tenant = world.lab, world.start(unique("acme"))
    # The Secret is last, so that run has everything else to undo.
    taken = dict(map(world.take, ("user", "mount", "secret")))
    for theirs in taken:
        world.start(theirs)
    password = world.assert_provisioned(tenant)
    shown = json.dumps(lab.get(tenant)) + lab.operator.log.read_text()
    assert password not in shown and b64encode(password.encode()).decode() not in shown and lab.list(PODS) == []
    for theirs, before in taken.items():
        status = world.end(theirs, "COMPENSATED")
        assert (status["reason"], world.held(theirs)) == ("STEP_REJECTED", before)
    assert lab.status(next(iter(taken)))["message"] == "the name is taken"
    assert [entry["step"] for entry in status["compensation_history"]] == list(reversed(STEPS))

    world.gitea.ask("POST", f"/api/v1/admin/users/{tenant}/repos", {"name": "own"})
    saga(lab, "undo", tenant)
    assert lab.until(tenant, phase="FAILED")["error"]["step"] == "user"
    world.gitea.ask("DELETE", f"/api/v1/repos/{tenant}/own")
    lab.act(tenant, "retry")
    lab.until(tenant, phase="COMPENSATED")
    assert world.held(tenant) == NOTHING


def test_lost_answers_make_nothing_twice_leave_nothing_behind_and_remove_nothing_of_another_s(world):
    ours = {unique(step): step for step in STEPS}
    theirs = [(step, *world.take(step)) for step in ("user", "mount")]
    unknown, before_unknown = world.take("user")
    world.down.add((unknown, "verify", "user"))
    for tenant, step in [*ours.items(), *((tenant, step) for step, tenant, _ in theirs), (unknown, "user")]:
        world.lose(tenant, "forward", step)
        world.start(tenant)

    assert len({world.assert_provisioned(tenant) for tenant in ours}) == len(ours)
    for step, tenant, before in theirs:
        assert f"the {step} is someone else's" in world.end(tenant, "COMPENSATED")["message"]
        assert world.held(tenant) == before
    assert world.end(unknown, "FAILED")["reason"] == "UNDO_CONFLICT"
    world.lab.act(unknown, "skip", note="it is theirs")
    world.lab.until(unknown, phase="COMPENSATED")
    assert world.held(unknown) == before_unknown

    for tenant, step in ours.items():
        world.lose(tenant, "undo", step)
        world.lab.act(tenant, "undo")
    for tenant in ours:
        world.end(tenant, "COMPENSATED")
        assert world.held(tenant) == NOTHING
    assert not world.instead


def test_the_operator_is_killed_when_each_create_and_each_delete_has_just_been_done(world):
    killed = threading.Event()
    making, removing = ({unique(step): step for step in STEPS} for _ in range(2))
    for direction, tenants in (("forward", making), ("undo", removing)):
        for tenant, step in tenants.items():
            world.instead[tenant, direction, step] = lambda: killed.wait(600) and None
    for tenant in removing:
        world.start(tenant)
    for tenant in removing:
        world.end(tenant, "COMPLETED")
    for tenant in removing:
        world.lab.act(tenant, "undo")
    for tenant in making:
        world.start(tenant)
    eventually(lambda: not world.instead, lambda: f"these to be sent: {list(world.instead)}")
    world.lab.operator.kill()
    killed.set()
    world.lab.operator.start()
    for tenant in making:
        world.assert_provisioned(tenant)
    for tenant in removing:
        world.end(tenant, "COMPENSATED")
        assert world.held(tenant) == NOTHING


def test_its_undos_pass_saga_test(world):
    tenant, gitea, vault = unique("tested"), world.gitea, world.vault
    env = {"GITEA_URL": gitea.url, "GITEA_TOKEN": gitea.authorization.split()[1]}
    env |= {"VAULT_ADDR": vault.url, "VAULT_TOKEN": vault.authorization.split()[1]}
    words = ("-i", f"tenant={tenant}", "-i", f"email={tenant}@example.com", "--strict")
    done = example_test(world.lab, "tenant-provisioning", *words, of=tenant, env=os.environ | env)
    assert done.passed == all_cases(*NOTHING) and world.held(tenant) == NOTHING
