"""What the chart renders. tests/cluster installs it."""

import pytest

from saga_operator.archive.database import DSN_VARIABLE
from saga_operator.cli.verbs import operator
from tests.support.chart import helm, render


def parsed(command, template, **values):
    """The options that a Deployment's arguments give the real command."""
    (deployment,) = [obj for obj in render(template, **values) if obj["kind"] == "Deployment"]
    verb, *arguments = deployment["spec"]["template"]["spec"]["containers"][0]["args"]
    assert verb == command.name
    return command.make_context(verb, arguments).params


def differing(one, other):
    return {name for name in one if one[name] != other[name]}


def test_the_default_values_are_the_commands_own_defaults():
    bare = operator.command.make_context("operator", []).params
    assert differing(parsed(operator.command, "operator"), bare) == {"lease", "listen", "log_format", "allow_tests"}


def test_every_flag_has_a_value():
    changed = parsed(
        operator.command,
        "operator",
        release="other",
        namespaces=["no", "123"],
        maxChildren=256,
        definitionWait="1s",
        stopBound="2s",
        sweepInterval="3s",
        retention={"jobs": "4s", "events": "5s", "plans": "6s"},
        logFormat="text",
        http={"allowedUrls": ["https://example.com/hooks"], "requestsPerService": 2_000_000},
        brokers={"allowedServers": ["kafka.example.com:9092"]},
        ui={"url": "https://sagas.example.com"},
        policies={"tests": False},
        archive={"secretName": "history", "after": "7s"},
    )
    assert set(changed) - differing(changed, parsed(operator.command, "operator")) == {
        "kubeconfig",
        "context",
        "listen",
    }
    assert (changed["namespaces"], changed["requests_per_service"]) == (("no", "123"), 2_000_000)
    times = ("definition_wait", "stop_bound", "sweep_interval", "job_retention", "event_retention", "plan_retention")
    assert [changed[name] for name in times] == [1, 2, 3, 4, 5, 6]


def test_the_archives_address_reaches_the_operator_only_from_its_secret():
    own = {"name": "TZ", "value": "UTC"}
    objects = render("operator", archive={"secretName": "123"}, extraEnv=[own])
    (deployment,) = [obj for obj in objects if obj["kind"] == "Deployment"]
    address = {"name": DSN_VARIABLE, "valueFrom": {"secretKeyRef": {"name": "123", "key": "dsn"}}}
    assert deployment["spec"]["template"]["spec"]["containers"][0]["env"] == [own, address]
    alone = helm("template", "saga-operator", values={"archive": {"after": "1d"}}, check=False)
    assert alone.returncode and "archive.after needs archive.secretName" in alone.stderr


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({"maxChildern": 8}, "maxChildern"),
        ({"http": {"allowUrls": []}}, "allowUrls"),
        ({"maxChildren": 257}, "/maxChildren"),
        ({"stopBound": "5 minutes"}, "/stopBound"),
        ({"namespaces": [""]}, "/namespaces/0"),
        ({"http": {"allowedUrls": ["example.com"]}}, "/http/allowedUrls/0"),
        ({"http": {"allowedUrls": ["https://user@example.com"]}}, "/http/allowedUrls/0"),
        ({"namespaces": ["a"], "http": {"secretNamespaces": ["b"]}}, 'holds "b", which is not in namespaces'),
    ],
)
def test_a_wrong_value_is_named(values, complaint):
    refused = helm("template", values=values, check=False)
    assert refused.returncode != 0
    assert complaint in refused.stderr


def test_secrets_can_be_read_only_where_named():
    def readers(**values):
        roles = [obj for obj in render(**values) if obj["kind"].endswith("Role")]
        return [
            (role["kind"], role["metadata"].get("namespace"), rule.get("resourceNames"), rule["verbs"])
            for role in roles
            for rule in role["rules"]
            if {"secrets", "*"} & set(rule["resources"]) and rule["verbs"] != ["create"]
        ]

    keys = ("Role", "saga-system", ["east-keys"], ["get", "patch"])
    assert readers(release="east") == [keys]
    assert readers(release="east", http={"secretNamespaces": ["shop"]}) == [keys, ("Role", "shop", None, ["get"])]
    assert parsed(operator.command, "operator", release="east")["key_secret"] == "east-keys"


def test_it_may_act_as_the_accounts_of_the_namespaces_served_unless_that_is_turned_off():
    def granted(**values):
        return [
            (role["metadata"].get("namespace"), rule["resources"])
            for role in render("rbac", **values)
            for rule in role.get("rules", [])
            if "impersonate" in rule["verbs"]
        ]

    # Null takes the key away, as `--reuse-values` does.
    assert granted() == granted(kubernetes=None) == [(None, ["serviceaccounts"])]
    assert granted(namespaces=["shop"]) == [("shop", ["serviceaccounts"])]
    assert granted(kubernetes={"impersonate": False}) == []


def test_a_list_of_namespaces_needs_no_right_outside_them():
    objects = render("rbac", namespaces=["no", "123"])
    assert {obj["kind"] for obj in objects} == {"ServiceAccount", "Role", "RoleBinding"}
    assert {obj["metadata"]["namespace"] for obj in objects} == {"saga-system", "no", "123"}


def test_the_gateway_has_no_rights():
    objects = render(gateway={"enabled": True})
    pods = [obj["spec"]["template"]["spec"] for obj in objects if obj["kind"] == "Deployment"]
    assert {pod["serviceAccountName"] for pod in pods} == {"saga-operator", "saga-operator-gateway"}
    assert {subject["name"] for obj in objects for subject in obj.get("subjects", [])} == {"saga-operator"}


def test_two_installations_share_no_object_but_the_crds():
    def identities(release):
        objects = render(release=release, namespaces=[release], gateway={"enabled": True})
        return {(obj["kind"], obj["metadata"].get("namespace"), obj["metadata"]["name"]) for obj in objects}

    assert identities("east").isdisjoint(identities("west"))


def test_the_policy_on_runs_is_on_unless_it_is_turned_off():
    def has_policy(**policies):
        return "saga-operator-runs" in [obj["metadata"]["name"] for obj in render(policies=policies)]

    # Null takes the key away, as `--reuse-values` does with the values of a release that lacked it.
    assert (has_policy(), has_policy(runs=None), has_policy(runs=False)) == (True, True, False)
