"""What the chart and the flags of `saga ui` allow."""

import pytest
from click.testing import CliRunner

from saga_operator.cli.verbs.ui import command
from tests.support.chart import helm, render

UI = {
    "enabled": True,
    "url": "https://saga.example",
    "secretName": "ui",
    "oidc": {"issuer": "https://id.example", "clientId": "saga"},
}
TEAM = "--listen=127.0.0.1:0 --oidc-client-id=saga"


def test_its_account_holds_only_saga_rights_step_logs_and_reviews():
    roles = [one for one in render("ui-rbac", ui=UI, namespaces=["shop"]) if "rules" in one]
    others = {
        (role["metadata"].get("namespace"), resource, verb)
        for role in roles
        for rule in role["rules"]
        for resource in rule["resources"]
        for verb in rule["verbs"]
        if rule["apiGroups"] != ["sagaoperator.dev"] or verb in ("*", "update", "patch", "delete") or "/" in resource
    }
    assert others == {
        (None, "subjectaccessreviews", "create"),
        ("shop", "controllerrevisions", "get"),
        ("shop", "pods", "list"),
        ("shop", "pods/log", "get"),
    }


def test_the_command_takes_every_flag_that_the_chart_gives():
    ui = UI | {"tls": {"secretName": "tls"}, "oidc": UI["oidc"] | {"caConfigMap": "ca"}}
    (pod,) = (
        one["spec"]["template"]["spec"] for one in render("ui", ui=ui, namespaces=["a"]) if "replicas" in one["spec"]
    )
    (container,) = pod["containers"]
    assert {word.partition("=")[0] for word in container["args"][1:]} <= {o for p in command.params for o in p.opts}
    assert (
        [one["name"] for one in container["volumeMounts"]] == [one["name"] for one in pod["volumes"]] == ["tls", "oidc"]
    )


@pytest.mark.parametrize(
    ("change", "why"),
    [({"oidc": {"clientId": "saga"}}, "needs ui.oidc.issuer"), ({"url": "http://saga.example"}, "must be https://")],
)
def test_the_chart_serves_no_ui_that_is_open_to_all(change, why):
    assert why in helm("template", "saga", values={"ui": UI | change}, check=False).stderr


@pytest.mark.parametrize(
    ("flags", "why"),
    [
        ("--listen=0.0.0.0:0", "listen on 127.0.0.1"),
        ("--listen=8080", "is not HOST:PORT"),
        ("--url=http://saga.example", "--url must be https://"),
        ("--url=https://example.com/saga", "must have no path"),
        (TEAM, "give all of"),
        (f"{TEAM} --url=https://saga.example --oidc-issuer=http://id.example", "--oidc-issuer must be https://"),
        (f"{TEAM} --url=https://saga.example --oidc-issuer=https://id.example", "32 random characters"),
    ],
)
def test_unsafe_flags_are_refused(flags, why):
    done = CliRunner().invoke(command, [*flags.split(), "--kubeconfig=/none"], env={"SAGA_UI_SESSION_KEY": "short"})
    assert (done.exit_code, why in done.output) == (2, True), done.output
