"""Approvals, who started a run and its labels: `saga` as several people, under the chart's roles and policies."""

import json

import pytest

from saga_operator.api.labels import value_for
from saga_operator.kube.api import RUNS
from saga_operator.view.source import RunFilter
from saga_operator.view.stored import StoredRun
from tests.cluster.test_access import DRY, PLAIN, ask, attempt
from tests.cluster.test_catalog_http import PAGERDUTY, POSTED, SLACK, TAKEN
from tests.cluster.test_cli import saga
from tests.support.catalog import CATALOG, connect
from tests.support.chart import as_list, render
from tests.support.events import emit, outcome, triggered_saga
from tests.support.lab import Lab, eventually, rule, sh, unique

ROLES = {"sam": ("runner", "approver"), "ann": ("runner", "approver"), "bob": ("approver",)}
GROUP = "sagaoperator.dev"
UI = {
    "enabled": True,
    "url": "https://ui.example",
    "secretName": "ui",
    "oidc": {"issuer": "https://id.example", "clientId": "saga"},
}


def user(lab, account):
    return f"system:serviceaccount:{lab.namespace}:{account}"


def do(lab, account, *words, **options):
    return saga(lab, *words, "--kubeconfig", lab.folder / f"{account}.kubeconfig", **options)


@pytest.fixture(scope="module")
def lab(cluster, tmp_path_factory):
    """Its roles join no built-in one, and its policies cover only its own namespace."""
    lab = Lab(tmp_path_factory.mktemp("lab"), "--ui-url", "https://sagas.example.com")
    values = {"release": lab.namespace, "namespaces": [lab.namespace], "roles": {"aggregate": False}}
    objects = as_list(render("roles", "policy-actions", "policy-runs", namespace=lab.namespace, ui=UI, **values))
    try:
        sh("kubectl", "apply", "-f-", input=objects)
        for account, roles in ROLES.items():
            lab.kubeconfig(lab.account(account))
            for role in roles:
                bound = "--clusterrole", f"{lab.namespace}-{role}", "--user", user(lab, account)
                lab.kubectl("create", "rolebinding", f"{account}-{role}", *bound)
        eventually(lambda: "spec.by" in ask(lab, user(lab, "bob"), "approve", DRY, by="other"), "the policies")
        eventually(lambda: "started_by" in attempt(lab, user(lab, "sam"), RUNS, PLAIN | {"started_by": "x"}, DRY))
        yield lab
    finally:
        sh("kubectl", "delete", "--ignore-not-found", "-f-", input=objects)
        lab.close()
    assert "Traceback" not in lab.operator.log.read_text()


def test_two_people_other_than_the_starter_approve_what_they_are_shown(lab):
    form = {"required": ["limit"], "properties": {"limit": {"type": "integer"}, "fee": {"default": 2}}}
    sign = {"id": "sign", "kind": "approval", "timeout": "1h", "required": 2, "not_starter": True}
    sign |= {"prompt": "Refund $[[ input.sum ]] EUR?", "output_schema": form}
    pay = lab.http_step("pay", **{"with": {"signed": {"from": "$.steps.sign.output.data"}}})
    both = {"id": "both", "kind": "parallel", "branches": {"x": [sign]}}
    name, run = lab.saga(both, pay, labels={"customer": {"from": "$.input.email"}}), unique("refund")
    do(lab, "sam", "run", name, "--name", run, "-i", "sum=40", "-i", "email=jo@example.com", "--label", "team=a b")
    branch = eventually(lambda: "trace_id" in lab.status(run) and lab.children(run).get("x"))
    lab.until(branch, reason="AwaitingApproval")

    assert (
        f"{user(lab, 'sam')} started this run" in do(lab, "sam", "approve", run, "--output", "limit=50", code=1).stderr
    )
    first = do(lab, "ann", "approve", f"{name}:{run}", "--output", "limit=50").stdout
    assert "> Refund 40 EUR?" in first and first.endswith("approve applied; it still needs 1 more\n")
    assert "approved already" in do(lab, "ann", "approve", run, "--output", "limit=50", code=1).stderr
    lab.operator.kill()
    lab.operator.start()
    shown = do(lab, "bob", "status", lab.status(run)["trace_id"]).stdout
    assert """--output '{"fee":2,"limit":50}'""" in shown and "customer=jo@example.com" in shown
    assert lab.ledger.effects(run) == []
    assert do(lab, "bob", "approve", run, "--output", '{"fee":2,"limit":50}').stdout.endswith("approve applied\n")

    assert lab.end(run)["phase"] == "COMPLETED"
    people = [user(lab, "ann"), user(lab, "bob")]
    signed = {"approvers": people, "by": people[1], "note": None, "fee": 2, "limit": 50}
    assert [call.input for call in lab.ledger.calls(run)] == [{"signed": signed}]
    found = do(lab, "bob", "list", "-l", "customer=jo@example.com,team=a b", "--since", "1h", "-o", "name").stdout
    assert found.split("/")[1:] == [f"{run}\n"]
    assert "No runs" in do(lab, "bob", "list", "--until", "2020-01-01").stderr


def test_a_starter_is_the_caller_unless_that_may_restore_or_is_the_web_ui(lab):
    def start(account, starter):
        return attempt(lab, user(lab, account), RUNS, PLAIN | {"started_by": starter}, DRY)

    creates = rule("sagaruns sagaactions", "create", GROUP)
    lab.account("backup", rule("sagaruns/status", "update", GROUP), creates)
    ui = lab.account(f"{lab.namespace}-ui", rule("sagaruns", "approve", GROUP), creates)
    lab.account("all", rule("sagaruns sagaactions", "*", GROUP))
    eventually(lambda: start("sam", user(lab, "sam")) == start("backup", "jo") == start(ui, "jo") == "")
    assert f'spec.started_by must be your own user name, "{user(lab, "sam")}"' in start("sam", "jo")
    assert "must be your own" in start("all", "jo")
    assert "must be your own" in ask(lab, user(lab, "all"), "approve", DRY, by="jo")
    assert ask(lab, user(lab, ui), "approve", DRY, by="jo") == ""
    assert 'lacks the RBAC verb "cancel"' in ask(lab, user(lab, ui), "cancel", DRY, by="jo")
    assert "spec.by must be" in ask(lab, user(lab, "ann"), "approve", DRY, by="jo")


def test_another_user_may_apply_or_replace_a_run_but_not_change_its_starter(lab):
    name = lab.saga({"id": "sign", "kind": "approval", "timeout": "1h"}, labels={"who": {"value": "a@b"}})
    run = RUNS.new(lab.namespace, unique("run")) | {"spec": {"saga_name": name, "started_by": user(lab, "sam")}}

    def kubectl(account, *words, **spec):
        body = json.dumps(run | {"spec": run["spec"] | spec})
        return lab.kubectl(*words, "-f-", "--as", user(lab, account), input=body, check=False)

    def label():
        return lab.get(run["metadata"]["name"])["metadata"].get("labels", {}).get("who")

    assert kubectl("sam", "apply").returncode == 0
    lab.until(run["metadata"]["name"], reason="AwaitingApproval")
    for words in (["apply"], ["apply", "--server-side"], ["replace"]):
        assert (done := kubectl("ann", *words)).returncode == 0, done.stderr
        eventually(lambda: label() == value_for("a@b"), label)
    assert "a run cannot be changed" in kubectl("ann", "apply", started_by=user(lab, "ann")).stderr


def test_a_triggered_run_has_no_starter_and_is_found_by_its_saga_id(lab):
    name, placed = triggered_saga(lab, lab.http_step("a"))
    run = outcome(lab, emit(lab, placed, {"order": "No. 7/b:c"}))["run"]
    lab.end(run)
    found = json.loads(do(lab, "bob", "wait", f"{name}:No. 7/b:c", "-o", "json").stdout)
    assert (found["metadata"]["name"], found["spec"].get("started_by")) == (run, None)


def test_notifications_link_to_the_approval(lab):
    lab.kubectl("apply", "-f", CATALOG)
    connect(lab, "slack", "ledger", "/api")
    connect(lab, "pagerduty", "ledger", "/v2")
    lab.ledger.answer(SLACK, POSTED)
    lab.ledger.answer(PAGERDUTY, TAKEN)
    entries = [
        {"at": ["approval"], "use": use, "version": "1", "with": {field: {"value": "x"}}}
        for use, field in (("slack-message", "channel"), ("pagerduty-alert", "routing_key"))
    ]
    run = lab.start(lab.saga({"id": "ok", "kind": "approval", "timeout": "1h", "prompt": "Ship it?"}, notify=entries))
    eventually(lambda: len(lab.ledger.calls(run)) == 2, lambda: lab.status(run))
    url, text = f"https://sagas.example.com/runs/{lab.namespace}/{run}", lab.ledger.calls(run, SLACK)[0].input["text"]
    assert "needs approval: Ship it?" in text and text.endswith(f"\n{url}")
    assert lab.ledger.calls(run, PAGERDUTY)[0].input["links"][0]["href"] == url


def test_a_filter_takes_the_runs_that_the_api_server_would(lab):
    for labels in ({}, {"a": ""}, {"a": "1"}, {"a": "10", "b": "x"}, {"a": "x"}):
        lab.create(RUNS, unique("run"), {"labels": labels | {"set": "these"}}, spec=PLAIN)
    runs = [StoredRun(one).summary for one in lab.list(RUNS, "set=these")]
    for text in ("a", "! a", "a=", "a==1", "a!=1", "a!=", "a in (1, x)", "a in ()", "a notin (1,),!b", "a>1", "a < 10"):
        wanted = RunFilter(labels=f"set=these,{text}")
        ours = {run.name for run in runs if wanted.fits(run)}
        for selector in (wanted.labels, ",".join(map(str, wanted.requirements))):
            assert {one["metadata"]["name"] for one in lab.list(RUNS, selector)} == ours, selector
