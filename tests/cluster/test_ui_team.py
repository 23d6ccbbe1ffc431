"""`saga ui` as people meet it: in Chromium, signed in through Gitea, under the chart's role and policies."""

from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from saga_operator.kube.api import ACTIONS, RUNS
from tests.support import archives, ui_server
from tests.support.browser import PATIENCE, chromium
from tests.support.chart import as_list
from tests.support.lab import SAGA, Lab, eventually, rule, sh, unique
from tests.support.postgres import postgres
from tests.support.programs import free_port, gitea
from tests.support.servers import RawServer

PASSWORD = "Not-a-secret-1"
SIGN = {"id": "sign", "kind": "approval", "timeout": "1h", "prompt": "Pay 4,711 euros?"}


def register(forge, url):
    """The UI; and ada, who is in the group finance, and eve."""
    for name in ("ada", "eve"):
        user = {"username": name, "email": f"{name}@example.com", "password": PASSWORD, "must_change_password": False}
        forge.ask("POST", "/api/v1/admin/users", user)
    forge.ask("POST", "/api/v1/admin/users/ada/orgs", {"username": "finance"})
    client = {"name": "saga", "redirect_uris": [f"{url}/auth/callback"], "confidential_client": True}
    return forge.ask("POST", "/api/v1/user/applications/oauth2", client)


def policies_hold(lab):
    """Against the user `runner`, who names another."""
    bodies = (
        ACTIONS.new(lab.namespace, "a") | {"spec": {"run": "a", "action": "cancel", "by": "other"}},
        RUNS.new(lab.namespace, "a") | {"spec": {"saga_name": "a", "started_by": "other"}},
    )
    tried = lab.kubectl("create", "--dry-run=server", "--as=runner", "-f-", input=as_list(bodies), check=False)
    return tried.stderr.count("must be your own") == 2


@pytest.fixture(scope="module")
def team(cluster, tmp_path_factory):
    with ExitStack() as stack:
        # Not the shared lab, whose other tests must not meet the policies.
        stack.callback((lab := Lab(tmp_path_factory.mktemp("lab"))).close)
        forge, dsn = stack.enter_context(gitea()), stack.enter_context(postgres()).database()
        archives.store(dsn, archives.settled("paid-last-year", lab.namespace))
        url = f"http://127.0.0.1:{(port := free_port())}"
        client, issuer = register(forge, url), forge.ask("GET", "/.well-known/openid-configuration")["issuer"]
        oidc = {"issuer": issuer, "clientId": client["client_id"], "scopes": ["email", "groups"]}
        installed = stack.enter_context(ui_server.Installed(lab, url=url, oidc=oidc))
        env = {"SAGA_UI_CLIENT_SECRET": client["client_secret"], "SAGA_UI_SESSION_KEY": ui_server.SESSION_KEY}
        stack.enter_context(ui_server.for_team(installed.arguments(port), env | {"SAGA_ARCHIVE": dsn}, url))
        installed.grant("runner", "runner")
        eventually(lambda: policies_hold(lab), "the policies")
        yield SimpleNamespace(lab=lab, url=url, installed=installed, browser=stack.enter_context(chromium()))


def sign_in(team, name, where):
    context = team.browser.new_context(base_url=team.url)
    context.set_default_timeout(PATIENCE)
    page = context.new_page()
    # Gitea's own scripts are large, and its form needs none.
    page.route("**/assets/**", lambda route: route.abort())
    page.goto(where)
    page.fill("[name=user_name]", name)
    page.fill("[name=password]", PASSWORD)
    page.press("[name=password]", "Enter")
    page.get_by_role("button", name="Authorize Application").click()
    expect(page).to_have_url(team.url + where)
    page.unroute("**/assets/**")
    return page


@pytest.fixture(scope="module")
def ada(team):
    return sign_in(team, "ada", f"/runs?namespace={team.lab.namespace}")


@pytest.fixture
def finance(team):
    yield (revoke := team.installed.grant("oidc:finance", "approver", "runner", kind="Group"))
    revoke()


def waiting(lab):
    run = lab.start(saga := lab.saga(SIGN, lab.http_step("pay")))
    lab.until(run, reason="AwaitingApproval")
    form = {"uid": lab.get(run)["metadata"]["uid"], "stop": str(lab.status(run)["stop"])}
    return saga, run, f"/runs/{lab.namespace}/{run}", form


def test_an_approval_and_a_start_are_recorded_under_the_persons_name(team, ada, finance):
    lab, (saga, run, where, _) = team.lab, waiting(team.lab)
    ada.goto(where)
    expect(ada.locator("main")).to_contain_text("Pay 4,711 euros?")
    ada.get_by_role("button", name="Approve").click()
    status = lab.end(run)
    assert (status["phase"], [action["by"] for action in status["actions"]]) == ("COMPLETED", ["oidc:ada@example.com"])
    assert lab.ledger.effects(run) == ["pay"]

    start = {"form": {"version": "1", "name": (name := unique("run"))}, "headers": {"Origin": team.url}}
    assert ada.request.post(f"/sagas/{lab.namespace}/{saga}", **start).ok
    assert lab.get(name)["spec"]["started_by"] == "oidc:ada@example.com"


def test_someone_who_has_only_signed_in_sees_and_does_nothing(team, ada, finance):
    lab, (saga, run, where, form) = team.lab, waiting(team.lab)
    old, of_saga = f"/runs/{lab.namespace}/paid-last-year", f"/sagas/{lab.namespace}/{saga}"
    own = [where, f"{where}/json", f"{where}/children", f"{where}/actions/approve", old, f"{old}/json", of_saga]
    lists = {"/": run, "/runs": "paid-last-year", "/sagas": saga}
    assert [ada.request.get(one).status for one in own] == [200] * len(own)
    assert all(name in ada.request.get(one).text() for one, name in lists.items())

    eve = sign_in(team, "eve", where)
    expect(eve.locator("main")).to_contain_text("oidc:eve@example.com may not get sagaruns")
    assert [eve.request.get(one).status for one in own] == [403] * len(own)
    for one, name in lists.items():
        assert not any(word in eve.request.get(one).text() for word in (name, lab.namespace))
    runs, origin = len(lab.list(RUNS)), {"Origin": team.url}
    assert eve.request.post(f"{where}/actions/approve", form=form, headers=origin).status == 403
    assert eve.request.post(of_saga, form={"version": "1"}, headers=origin).status == 403
    assert (len(lab.list(RUNS)), lab.status(run)["reason"]) == (runs, "AwaitingApproval")

    eve.get_by_role("button", name="Sign out").click()
    expect(eve.locator("main")).to_contain_text("signed out")
    assert eve.request.get(where).status == 401
    eve.context.close()


def test_rights_that_are_taken_away_stop_an_open_page(team, ada, finance):
    lab, saga = team.lab, unique("absent")
    ada.goto(f"/runs?namespace={lab.namespace}&saga={saga}")
    expect(ada.locator("main")).to_contain_text(lab.start(saga))
    ada.evaluate("""() => new MutationObserver(() => window.shown = (window.shown ?? "") + document.body.textContent)
        .observe(document.body, {subtree: true, childList: true, characterData: true})""")
    finance()
    later = lab.start(saga)
    expect(ada.locator("main")).to_contain_text("may not list sagaruns")
    assert later not in ada.evaluate("window.shown")


def test_a_page_on_another_port_can_neither_act_nor_frame(team, ada, finance):
    lab, (_, run, where, form) = team.lab, waiting(team.lab)
    fields = "".join(f"<input name={name} value={value}>" for name, value in form.items())
    html = f"<iframe src={team.url}{where}></iframe><form method=post action={team.url}{where}/actions/approve>"
    page = f"HTTP/1.1 200 OK\r\nContent-Type: text/html\r\nConnection: close\r\n\r\n{html}{fields}<button>Go</button>"
    with RawServer("127.0.0.1", lambda connection: connection.sendall(page.encode())) as other:
        ada.goto(f"http://127.0.0.1:{other.port}")
        assert "4,711" not in ada.frames[1].content()
        with ada.expect_response("**/approve") as answer:
            ada.click("button")
    assert "saga-session" in answer.value.request.all_headers()["cookie"]
    assert answer.value.status == 403
    assert ada.request.get(where, headers={"Host": "other.example"}).status == 421
    assert [one for one in lab.list(ACTIONS) if one["spec"]["run"] == run] == []


def test_one_person_with_one_namespace_needs_only_their_kubeconfig(team):
    lab, (_, run, where, _) = team.lab, waiting(team.lab)
    reads = rule("sagaruns sagadefinitions stepdefinitions", "get list watch", "sagaoperator.dev")
    kubeconfig = lab.kubeconfig(lab.account("reader", reads))
    with ui_server.process("ui", "--kubeconfig", kubeconfig) as ui, team.browser.new_context() as context:
        (page := context.new_page()).goto(address := ui.stdout.readline().strip(), timeout=PATIENCE)
        expect(page.locator("main")).to_contain_text(run)
        page.goto(address.partition("/?")[0] + where, timeout=PATIENCE)
        expect(page.locator("main")).to_contain_text("Pay 4,711 euros?")
        expect(page.get_by_role("button", name="Approve")).to_have_count(0)
        # So no server on another port is sent the cookie.
        assert [cookie["domain"].endswith(".localhost") for cookie in context.cookies()] == [True]
        context.clear_cookies()
        assert page.goto(address, timeout=PATIENCE).status == 401
    refused = sh(*SAGA, "ui", "--kubeconfig", kubeconfig, "-n", "default", check=False)
    assert "may not list sagaruns in namespace default" in refused.stderr
