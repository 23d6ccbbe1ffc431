"""examples/tenant-migration, applied as it stands, against a real PostgreSQL server. SQL is the judge."""

import json

import pytest

from saga_operator.kube.api import RUNS
from tests.support.examples import EXAMPLES, load_image, saga
from tests.support.lab import eventually
from tests.support.shelf import all_cases, definition, example_test, saga_test, write

EXAMPLE = EXAMPLES / "tenant-migration"
TENANTS = ("acme", "birch", "cedar", "delta")
# Many pods, one after another.
PATIENCE = 400


class Databases:
    def __init__(self, lab):
        self.lab = lab

    def inside(self, *command, **options):
        return self.lab.kubectl("exec", "postgres", "--", *command, **options)

    def sql(self, tenant, query):
        return self.inside("psql", "-U", tenant, "-qAtc", query).stdout.strip()

    def columns(self, tenant):
        names = "SELECT column_name FROM information_schema.columns WHERE table_name = 'orders' ORDER BY 1"
        return self.sql(tenant, names).split()

    def cents(self, tenant, expression):
        return self.sql(tenant, f"SELECT id, ({expression})::bigint FROM orders ORDER BY id").split()

    def dump(self, tenant):
        """The whole schema and every row. Rows move on disk when they are updated, so their order is left out."""
        lines = self.inside("pg_dump", "-U", tenant, "--inserts").stdout.splitlines()
        rows = sorted(line for line in lines if line.startswith("INSERT"))
        assert len(rows) >= 2500
        return [line for line in lines if not line.startswith(("INSERT", "\\restrict", "\\unrestrict"))], rows

    def migrate(self, name, command="first"):
        """One step by hand, as the operator would run it again: its exit code and what it said."""
        env = ("PGUSER=acme", f"SAGA_COMMAND_ID={command}", "SAGA_OUTPUT=/tmp/output")
        done = self.inside("env", *env, "sh", "-c", f"migrate {name} && cat /tmp/output", check=False)
        return done.returncode, (done.stdout + done.stderr).partition("\n")[0]


@pytest.fixture
def db(new_lab, tmp_path_factory):
    load_image("tenant-migration", tmp_path_factory)
    lab = new_lab()
    eventually(lambda: lab.admin.request("GET", f"/api/v1/namespaces/{lab.namespace}/serviceaccounts/default"))
    lab.kubectl("label", "namespace", lab.namespace, "pod-security.kubernetes.io/enforce=restricted")
    lab.kubectl("apply", "-f", EXAMPLE / "demo", "-f", EXAMPLE / "saga.yaml")
    lab.kubectl("wait", "--for=condition=Ready", "pod/postgres", f"--timeout={PATIENCE}s")
    return Databases(lab)


def release(lab, *tenants):
    return lab.start("total-cents", {"tenants": list(tenants)}, version="2")


def await_approval(lab, run):
    eventually(lambda: lab.status(run).get("reason") == "AwaitingApproval" or ended(lab, run), run, PATIENCE)
    assert lab.status(run)["reason"] == "AwaitingApproval", json.dumps(lab.status(run))


def ended(lab, run):
    return "finished_at" in lab.status(run)


def spans(lab):
    """When each item began its first step and ended, by tenant."""
    children = [run for run in lab.list(RUNS) if isinstance(run["spec"]["input"].get("item"), str)]
    return {
        child["spec"]["input"]["item"]: (child["status"]["steps"][0]["started_at"], child["status"]["finished_at"])
        for child in children
    }


def test_an_approved_release_migrates_every_database_and_loses_no_write(db):
    lab = db.lab
    before = {tenant: db.cents(tenant, "total * 100") for tenant in TENANTS}
    lab.kubectl("apply", "-f", EXAMPLE / "release.yaml")
    await_approval(lab, "release")

    assert [db.columns(tenant) for tenant in TENANTS] == [["id", "total", "total_cents"]] * 4
    rest = spans(lab)
    assert rest.pop("acme")[1] < min(start for start, _ in rest.values())
    assert rest["delta"][0] > min(rest["birch"][1], rest["cedar"][1])

    db.sql("birch", "INSERT INTO orders (total) VALUES (12.34); INSERT INTO orders (total_cents) VALUES (99)")
    before["birch"] += ["2501|1234", "2502|99"]
    second = release(lab, "acme")
    lab.until(second, reason="WaitingForLock")

    assert "Drop orders.total in 4 databases" in saga(lab, "approve", "release").stdout
    assert lab.end("release", PATIENCE)["phase"] == "COMPLETED"
    # The second run finds the change made, and must not undo what is not its own.
    assert "another run has already made this change" in lab.end(second, PATIENCE)["message"]
    assert [db.columns(tenant) for tenant in TENANTS] == [["id", "total_cents"]] * 4
    assert {tenant: db.cents(tenant, "total_cents") for tenant in TENANTS} == before
    assert lab.act("release", "undo")["phase"] == "Refused"


def test_one_tenants_failure_puts_every_database_back(db):
    lab = db.lab
    db.sql("delta", "UPDATE orders SET total = 19.999 WHERE id = 7")
    before = {tenant: db.dump(tenant) for tenant in TENANTS}
    lab.kubectl("apply", "-f", EXAMPLE / "release.yaml")

    status = lab.end("release", PATIENCE)
    assert (status["phase"], status["reason"]) == ("COMPENSATED", "ITEMS_FAILED")
    assert '("delta"): STEP_REJECTED at backfill: exit 65: order 7 holds a fraction of a cent' in status["message"]
    assert {tenant: db.dump(tenant) for tenant in TENANTS} == before
    # PostgreSQL remembers a dropped column, which shows that each database had been changed.
    dropped = "SELECT count(*) FROM pg_attribute WHERE attrelid = 'orders'::regclass AND attisdropped"
    assert [db.sql(tenant, dropped) for tenant in TENANTS] == ["1"] * 4


def test_a_rejected_approval_goes_back_but_a_failure_after_approval_waits_for_a_person(db):
    lab = db.lab
    db.sql("acme", "CREATE VIEW revenue AS SELECT sum(total) FROM orders")
    before = db.dump("acme")
    rejected = release(lab, "acme")
    await_approval(lab, rejected)
    assert lab.act(rejected, "reject")["phase"] == "Applied"
    assert lab.end(rejected, PATIENCE)["phase"] == "COMPENSATED"
    assert db.dump("acme") == before

    approved = release(lab, "acme")
    await_approval(lab, approved)
    assert lab.act(approved, "approve")["phase"] == "Applied"
    status = lab.end(approved, PATIENCE)
    assert status["phase"] == "FAILED"
    assert "still uses orders.total" in status["message"]
    assert db.columns("acme") == ["id", "total", "total_cents"]

    db.sql("acme", "DROP VIEW revenue")
    assert lab.act(approved, "retry")["phase"] == "Applied"
    assert lab.end(approved, PATIENCE)["phase"] == "COMPLETED"
    assert db.columns("acme") == ["id", "total_cents"]


def test_every_script_may_run_twice_and_an_undo_touches_only_its_own_work(db):
    before, cents, done = db.dump("acme"), db.cents("acme", "total * 100"), (0, "")
    assert db.migrate("undo-expand") == done
    assert db.migrate("contract") == (65, "total_cents has not been proven equal to total")
    assert [db.migrate("expand"), db.migrate("expand"), db.migrate("undo-expand", "other")] == [done] * 3
    assert db.columns("acme") == ["id", "total", "total_cents"]
    assert [db.migrate("undo-expand"), db.migrate("undo-expand")] == [done] * 2
    assert db.dump("acme") == before

    assert db.migrate("expand") == done
    assert [db.migrate("backfill"), db.migrate("backfill")] == [(0, '{"orders" : 2500}')] * 2
    assert db.migrate("verify-contract") == (0, '{"state" : "expanded"}')
    assert [db.migrate("contract"), db.migrate("contract")] == [done] * 2
    assert db.migrate("verify-contract") == (0, '{"state" : "contracted"}')
    assert db.migrate("undo-expand") == (65, "orders.total is gone, so total_cents is the only copy")
    assert db.cents("acme", "total_cents") == cents

    db.sql("acme", "ALTER TABLE schema_changes RENAME TO elsewhere")
    assert db.migrate("expand")[0] == 1, "an error that is no rejection must be retried"


def test_its_undo_passes_saga_test_and_one_that_forgets_an_index_does_not(db):
    lab, words = db.lab, ("-i", 'tenants:=["acme"]')
    done = example_test(lab, "tenant-migration", *words, of="acme")
    assert done.passed == all_cases(nested=["expand"])
    assert done.outcome("skipped") == [("backfill", "is not tried"), ("contract", "is not tried")]

    def psql(sql):
        return {
            "job": {
                "image": "localhost/tenant-migration:dev",
                "env_from_secret": "tenant-db-acme",
                "command": ["psql", "-c", sql],
            }
        }

    up = psql("ALTER TABLE orders ADD IF NOT EXISTS note text; CREATE INDEX IF NOT EXISTS by_total ON orders (total)")
    step = {"id": "note", **up, "compensation": psql("ALTER TABLE orders DROP IF EXISTS note")}
    done = saga_test(lab, write(lab, definition(step)), "--probe", f"{EXAMPLE}/probe.sh acme", code=1)
    assert done.outcome("failure") == done.bad == [("note", "succeeds")]
    assert "+CREATE INDEX by_total ON public.orders" in done.out and "the pod holds a Secret" in done.out
