"""The pages and their actions, in Chromium. One server acts for one ServiceAccount, whose rights a test may cut."""

import re
from contextlib import closing, contextmanager
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from saga_operator.kube.api import ACTIONS
from saga_operator.kube.client import path
from tests.cluster.test_branches_and_lists import each
from tests.support import objects as things
from tests.support.browser import chromium, served, signed_in, violations
from tests.support.families import effects
from tests.support.lab import Lab, eventually, rule, unique
from tests.support.proxy import Proxy
from tests.support.stops import (
    BROKEN,
    NO,
    ONCE,
    applied,
    approval,
    called,
    ending,
    final_step,
    items,
    join,
    new_version,
    pause,
    spawn,
    stuck_past_pivot,
    stuck_undoing,
)
from tests.support.ui_server import ROLE_BINDINGS, ROLES

GROUP, YES = "sagaoperator.dev", (200, {})
ALL = [rule("*", group=GROUP), rule("controllerrevisions", "get", "apps"), rule("pods pods/log", "get list")]
WIDE, PHONE = {"width": 1280, "height": 800}, {"width": 360, "height": 640}
MARKUP = "\"'></pre></textarea><b class=made>bold</b>&amp;"
FORM = {
    "type": "object",
    "required": ["ticket"],
    "properties": {
        "ticket": {"type": "string", "pattern": "^0"},
        "limits": {"type": "object", "properties": {"most": {"type": "integer", "title": "At most"}}},
        "urgent": {"type": "boolean", "default": False},
    },
}


@pytest.fixture(scope="module")
def _shared_lab(cluster, tmp_path_factory):
    """In the worker's own, other tests' runs and sagas would push these off a list's first page."""
    with closing(Lab(tmp_path_factory.mktemp("lab"))) as lab:
        yield lab


@pytest.fixture(scope="module")
def site(_shared_lab):
    lab, name, empty = _shared_lab, unique("person"), unique("empty")
    lab.account(name, *ALL)
    lab.admin.request("POST", "/api/v1/namespaces", {"metadata": {"name": empty}})
    subjects = [{"kind": "ServiceAccount", "namespace": lab.namespace, "name": name}]
    binding = {"roleRef": {"kind": "Role", "name": name}, "subjects": subjects}
    for kind, fields in ((ROLES, {"rules": ALL}), (ROLE_BINDINGS, binding)):
        lab.admin.request("POST", path(kind, empty), kind.new(empty, name) | fields)
    eventually(lambda: lab._holds(name, empty, ALL[0]))
    with closing(Proxy(lab.admin.cluster)) as proxy, chromium() as browser:
        kubeconfig = proxy.kubeconfig(lab.kubeconfig(name))
        with served("--kubeconfig", kubeconfig, "-n", lab.namespace, "-n", empty) as address:
            page, user = signed_in(browser, address()), f"system:serviceaccount:{lab.namespace}:{name}"
            yield SimpleNamespace(
                browser=browser, address=address, page=page, proxy=proxy, account=name, user=user, empty=empty
            )
            page.close()
    lab.admin.request("DELETE", f"/api/v1/namespaces/{empty}")


@pytest.fixture
def page(site, lab):
    """Its script must not fail, nor the page break its own Content-Security-Policy."""
    page, faults = site.page, []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda said: "Policy" in said.text and faults.append(said.text))
    page.set_viewport_size(WIDE)
    yield page
    page.goto("about:blank")
    assert not faults


def show(page, lab, run, query=""):
    page.goto(f"/runs/{lab.namespace}/{run}{query}")


def says(page, where, *texts):
    for text in texts:
        expect(page.locator(where)).to_contain_text(text)


def press(page, name, role="button"):
    page.get_by_role(role, name=name, exact=True).click()


def is_usable(page):
    """No violation of axe-core's rules, and nothing wider than a phone."""
    assert violations(page) == []
    size = page.viewport_size
    page.set_viewport_size(PHONE)
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    page.set_viewport_size(size)


def confirm(page, label, note, *told):
    press(page, label, "link")
    says(page, ".outcomes", *told)
    page.locator("[name=note]").fill(note)
    press(page, label)
    says(page, "#applied", " by system:serviceaccount:")


def actions(lab, run):
    return [(one["action"], one["by"], one.get("note")) for one in lab.status(run).get("actions", [])]


@contextmanager
def rights(site, lab, *rules):
    def grant(granted, is_all):
        lab.patch(ROLES, site.account, {"rules": granted})
        eventually(lambda: lab._holds(site.account, lab.namespace, ALL[0]) == is_all)

    grant(list(rules), False)
    try:
        yield
    finally:
        grant(ALL, True)


def test_the_first_page_leads_to_a_failed_run_which_is_retried_and_then_skipped(site, page, lab):
    page.goto(f"/?namespace={site.empty}")
    says(page, "main", "Nothing needs a person")
    is_usable(page)
    page.goto("/")
    run, waiting = stuck_undoing(lab), lab.start(lab.saga(approval(prompt="Pay 20 EUR?")))
    says(page, "#failed", f"{run} at b")
    expect(page.locator("#approvals li", has_text=waiting)).to_contain_text("Pay 20 EUR?")
    is_usable(page)

    press(page, run, "link")
    says(page, "#verdict", "The undo has stopped at b, and needs a person.", "STEP_REJECTED at d")
    expect(page.locator(".effects div")).to_have_text(["Still in effect a", "Undone c", "Not known b"])
    expect(page.locator("#offers a")).to_have_text(["Retry", "Skip: done by hand", "Abandon"])
    is_usable(page)
    confirm(page, "Retry", "the bank is back", "tries the undo of b again")
    lab.until(run, phase="FAILED", stop=2)
    expect(page.locator("#SKIP")).to_have_attribute("href", re.compile("stop=2"))
    confirm(page, "Skip: done by hand", "refunded by phone", "you did the undo of b yourself")
    says(page, "#verdict", "Turned back at d. All that it did is undone.")
    says(page, ".history", f"b retried by {site.user} the bank is back", f"b skipped by {site.user} refunded by phone")
    assert lab.ledger.effects(run)[4:] == ["undo-c", "undo-b", "undo-b", "undo-a"]
    # Forward from the top, and back from the bottom.
    ahead, back = (
        [float(bar.get_attribute("x")[:-1]) for bar in page.locator(f".step rect.{kind}").all()]
        for kind in ("green", "back")
    )
    assert len(back) == 3 and ahead + back[::-1] == sorted(ahead + back)


def test_a_run_is_cancelled_undone_by_a_mended_version_or_abandoned(site, page, lab):
    kept = lab.http_step("mail") | {"compensation": {"none": "a mail cannot be unsent"}}
    run = lab.start(lab.saga(lab.http_step("a"), kept, lab.http_step("b"), pause()))
    lab.until(run, current_step="pause")
    show(page, lab, run)
    confirm(page, "Cancel the run", "wrong order", "in this order: b, a.", "It keeps: mail (a mail cannot be unsent).")
    says(page, "#verdict", "Was cancelled at pause. Some of what it did is kept.")
    assert lab.ledger.effects(run)[3:] == ["undo-b", "undo-a"]

    run = lab.start(saga := lab.saga(lab.http_step("a")))
    new_version(lab, saga, lab.http_step("a", compensation=lab.http("mended")))
    lab.end(run)
    show(page, lab, run)
    press(page, "Undo", "link")
    is_usable(page)
    page.get_by_text("a mended version").click()
    page.get_by_label("Version").fill("3")
    page.get_by_label("Why").fill("left us")
    press(page, "Undo")
    says(page, "main [role=alert] >> visible=true", "The operator refused it", "not found")
    page.get_by_label("Version").fill("2")
    press(page, "Undo")
    says(page, "#verdict", "All that it did is undone.")
    assert (lab.ledger.effects(run), actions(lab, run)) == (["a", "mended"], [("undo", site.user, "left us")])

    show(page, lab, run := stuck_past_pivot(lab))
    confirm(page, "Abandon", "written off", "Nothing more is undone")
    says(page, "#verdict", "Abandoned at b. Effects may remain.")
    expect(page.locator("#offers a")).to_have_count(0)


def test_a_notification_is_given_up_and_the_children_of_a_run_that_has_turned_back_are_cancelled(page, lab):
    lab.ledger.answer("tell", BROKEN)
    tell = lab.http("tell") | {"at": ["compensated"], "retry": {"backoff": "1m"}}
    run = lab.start(lab.saga(spawn(lab.saga(pause())), things.NEVER, join(), notify=[tell]), items("oslo"))
    lab.until(run, phase="COMPENSATING")
    show(page, lab, run)
    confirm(page, "Cancel its children", "no use waiting", "The children that the run waits for are stopped")
    says(page, "#details", "notify[0] at compensated: pending")
    confirm(page, "Give up notifications", "the chat is gone", "never sent")
    says(page, "#details", "notify[0] at compensated: undelivered")


def test_a_person_says_what_became_of_a_pivot_and_gives_what_an_undo_lacks(page, lab):
    lab.ledger.answer("pivot", BROKEN)
    schema = {"type": "object", "properties": {"receipt": {"type": "integer"}}}
    pivot = final_step(lab, "pivot", pivot=True, retry=ONCE, output_schema=schema)
    saga = lab.saga(lab.http_step("a"), pivot, final_step(lab, "b"))
    did, did_not = lab.start(saga), lab.start(saga)
    show(page, lab, did_not)
    says(page, "#verdict", "A person must find out whether the pivot happened.")
    confirm(page, "The pivot did not happen", "no record", "in this order: a.")
    show(page, lab, did)
    press(page, "The pivot happened", "link")
    page.get_by_label("receipt").fill("17")
    page.get_by_label("How you know").fill("the bank shows it")
    press(page, "The pivot happened")
    lab.until(did, phase="COMPLETED")
    lab.until(did_not, phase="COMPENSATED")
    assert [lab.ledger.effects(run)[2:] for run in (did, did_not)] == [["b"], ["undo-a"]]
    assert lab.status(did)["steps"][1]["output"]["data"] == {"receipt": 17}

    undo = lab.http("drop/{id}") | {"with": {"id": {"from": "$.step.output.data.id"}}}
    run = lab.start(lab.saga(lab.http_step("make", compensation=undo), things.NEVER))
    assert ending(lab, run) == ("FAILED", "UNDO_INPUT_MISSING")
    show(page, lab, run)
    press(page, "Retry with output", "link")
    page.get_by_label("The step's output").fill('{"id": 5')
    press(page, "Retry with output")
    says(page, "main", "Nothing was done: not JSON")
    page.get_by_label("The step's output").fill(page.get_by_label("The step's output").input_value() + "}")
    press(page, "Retry with output")
    called(lab, "drop/5", run)


def test_two_people_approve_one_form_on_a_phone_and_a_branch_is_rejected_from_its_root(site, page, lab):
    sign = approval(prompt="Refund $[[ input.amount ]] EUR?", required=2, output_schema=FORM)
    pay = lab.http_step("pay", **{"with": {"ticket": {"from": "$.steps.sign.output.data.ticket"}}})
    first, second = (lab.start(saga, {"amount": 1840}) for saga in [lab.saga(lab.http_step("hold"), sign, pay)] * 2)
    page.set_viewport_size(PHONE)
    show(page, lab, first)
    says(page, ".question", "Refund 1840 EUR?", "waits for 1 more", "in this order: hold.")
    is_usable(page)
    page.get_by_label("ticket").fill("7")
    page.get_by_label("At most").fill("3")
    page.get_by_label("At most").press("Enter")
    press(page, "Approve")
    says(page, "main", "The operator refused it", "ticket")
    page.get_by_label("ticket").fill("007")
    press(page, "Approve")
    says(page, ".question", "1 of 2", f"{site.user} has approved already")
    expect(page.locator(".question").get_by_role("button")).to_have_text(["Reject"])
    assert lab.status(first)["steps"][1]["approved"] == {"ticket": "007", "limits": {"most": 3}, "urgent": False}
    assert len([one for one in lab.list(ACTIONS) if one["spec"]["run"] == first]) == 2

    lab.until(second, reason="AwaitingApproval")
    applied(lab, second, "approve", output={"ticket": "0\r\n1"})
    show(page, lab, second)
    says(page, ".question", "What is being approved", "goes on to pay")
    press(page, "Approve")
    assert called(lab, "pay", second).input == {"ticket": "0\r\n1"}

    both = {"id": "both", "kind": "parallel", "branches": {"x": [approval("one")], "y": [approval("two")]}}
    show(page, lab, run := lab.start(lab.saga(lab.http_step("hold"), both)))
    expect(page.locator(".question")).to_have_count(2)
    two = page.locator(".question", has_text="both/y/two")
    two.get_by_label("Note").fill("too much")
    two.get_by_role("button", name="Reject").click()
    says(page, "#verdict", "Turned back at both. All that it did is undone.")
    says(page, ".history", f"both/y/two rejected by {site.user} too much")
    assert effects(lab, run) == ["hold", "undo-hold"]


def test_an_open_page_keeps_what_one_is_doing_and_never_answers_a_later_stop(page, lab):
    steps = lab.http_step("a"), approval("one", prompt="10 EUR?", required=2), approval("two", prompt="9,000 EUR?")
    run = lab.start(lab.saga(*steps, lab.http_step("pay")), {"for": "acme"})
    lab.until(run, reason="AwaitingApproval")
    show(page, lab, run)
    press(page, "a", "link")
    says(page, "#detail", "1 attempt")
    page.locator(".question summary").click()
    page.get_by_label("Note").press_sequentially("half a no")
    place = page.evaluate("scrollBy(0, 40), scrollY")
    applied(lab, run, "approve", by="ann")
    says(page, ".question", "1 of 2")
    page.keyboard.type("te")
    expect(page.get_by_label("Note")).to_have_value("half a note")
    expect(page.locator(".question details")).to_have_attribute("open", "")
    assert page.evaluate("scrollY") >= place > 0 and page.url.endswith("?step=a")

    applied(lab, run, "approve", by="bob")
    says(page, "#verdict", "Waiting for approval at two.")
    says(page, ".question", "10 EUR?")
    expect(page.locator(".closed")).to_be_visible()
    expect(page.get_by_role("button", name="Approve")).to_be_disabled()
    expect(page.get_by_label("Note")).to_have_value("half a note")
    press(page, "See it as it is now", "link")
    says(page, ".question", "9,000 EUR?")

    run = stuck_undoing(lab)
    show(page, lab, run)
    press(page, "Abandon", "link")
    says(page, "#confirm", "What will happen")
    applied(lab, run, "retry")
    expect(page.get_by_role("button", name="Abandon")).to_be_disabled()
    lab.until(run, phase="FAILED", stop=2)
    expect(page.locator("[name=stop]")).to_have_value("1")


def test_a_field_keeps_the_focus_when_what_stood_above_it_goes(page):
    page.goto("/")
    after = page.evaluate("""() => {
        const [old, fresh] = ["1<p></p>2<input>3", "a<input>b"].map(
            (innerHTML) => Object.assign(document.createElement("div"), {innerHTML}));
        document.body.append(old);
        old.querySelector("input").focus();
        morph(old, fresh);
        return [old.innerHTML, document.activeElement.nodeName];
    }""")
    assert after == ["a<input>b", "INPUT"]


def test_without_the_script_forms_work_and_a_stale_one_does_nothing(site, lab):
    run = lab.start(lab.saga(approval("one"), approval("two"), lab.http_step("pay")))
    lab.until(run, reason="AwaitingApproval")
    page = signed_in(site.browser, site.address(), java_script_enabled=False)
    with closing(page.context):
        show(page, lab, run)
        applied(lab, run, "approve")
        lab.until(run, current_step="two", stop=2)
        page.get_by_label("Note").fill("for the first")
        press(page, "Approve")
        says(page, "#moved", "Nothing was done", "for the first")
        assert len(actions(lab, run)) == 1
        press(page, "See the run", "link")
        press(page, "Approve")
        called(lab, "pay", run)


def test_a_step_shows_its_data_changes_and_growing_log_as_text_and_nothing_sensitive(page, lab):
    lab.account("deployer", things.EVERYTHING)
    gate, settings = lab.ledger.hold("work"), unique("settings")
    lab.ledger.answer("user", (200, {MARKUP: MARKUP}))
    lab.ledger.answer("undo-plain", (422, {"message": MARKUP}))
    given = {"text": {"from": "$.input.text"}, "loud": {"cel": "input.text + '!'"}}
    password = {"password": {"from": "$.steps.make.output.data.password"}}
    steps = [
        lab.http_step("plain"),
        {"id": "make", "kind": "reason", "output": {"password": {"random": 32}}},
        lab.http_step("user", **{"with": given | password}),
        things.step("apply", things.config(settings, text=MARKUP)),
        lab.job_step(
            "job", 'printf "\\033[31m%s\\n" "$SAGA_IN_TEXT"; effect work; echo; echo the end', **{"with": given}
        ),
        {"id": "tell", "kind": "reason", "with": password, **lab.job('echo "$SAGA_IN_PASSWORD"')},
        approval(prompt="$[[ input.text ]] \u202e001"),
    ]
    steps[4]["compensation"] = {"none": MARKUP}
    schema = {"type": "object", "properties": {"text": {"type": "string", "title": MARKUP, "description": MARKUP}}}
    saga = lab.saga(*steps, description=MARKUP, input_schema=schema, labels={"text": given["text"]})
    run = lab.start(saga, {"text": MARKUP})
    sent = called(lab, "user", run).input
    secret, seen = sent.pop("password"), []

    def holds_only_text(where, *texts):
        says(page, where, *texts)
        assert page.locator(".made").count() == 0
        seen.append(page.content())

    called(lab, "work", run)
    show(page, lab, run, "?step=job")
    expect(page.locator(".log")).to_have_text(MARKUP)
    gate.set()
    holds_only_text(".log", "the end")
    holds_only_text(".prompt", f"{MARKUP} \\u202e001")
    is_usable(page)
    press(page, "user", "link")
    holds_only_text("#given", "Sensitive, and not shown: password")
    assert page.locator("#given pre").evaluate("(pre) => JSON.parse(pre.textContent)") == sent
    assert page.locator("#output-1 pre").evaluate("(pre) => JSON.parse(pre.textContent)") == {MARKUP: MARKUP}
    for step, told in (("make", "sensitive parts"), ("tell", "nothing masks a log"), ("change", "created ConfigMap")):
        press(page, step, "link")
        holds_only_text("#detail", told)
    page.get_by_label("Note").fill(MARKUP)
    press(page, "Reject")
    holds_only_text("#verdict", "The undo has stopped at plain", MARKUP)
    holds_only_text(".history", MARKUP)
    holds_only_text("#details", f"text={MARKUP}")
    page.locator("#details a.chip").click()
    holds_only_text("#found", run, MARKUP)
    for where in ("/", "/sagas", f"/sagas/{lab.namespace}/{saga}", f"/runs/{lab.namespace}/{run}/actions/skip"):
        page.goto(where)
        holds_only_text("main", MARKUP)

    show(page, lab, run)
    press(page, "Raw JSON", "link")
    holds_only_text("body", '"phase": "FAILED"', "(sealed)")
    sealed = re.findall(r"1:\w{8}:[\w+/]{16}", str(lab.get(run)))
    assert sealed and not [text for text in (secret, *sealed) if any(text in html for html in seen)]


def test_runs_are_found_by_filters_in_the_address_and_by_keyboard(site, page, lab):
    saga = lab.saga(
        pause() | {"when": {"cel": "input.customer == 'acme'"}}, labels={"customer": {"from": "$.input.customer"}}
    )
    acme, other = (lab.start(saga, {"customer": name}) for name in ("acme", "other"))
    trace, names = lab.end(other)["trace_id"], page.locator("#found a.name")
    page.goto("/runs")
    page.get_by_label("Saga", exact=True).fill(saga)
    page.get_by_label("Phase").select_option("RUNNING")
    press(page, "Search")
    expect(names).to_have_text([acme])
    assert page.url.endswith(f"/runs?saga={saga}&phase=RUNNING")
    is_usable(page)
    applied(lab, acme, "cancel")
    says(page, "#found", "No run fits")
    for query, found in {
        "labels=customer=acme&within=1h": [acme],
        f"key={other}&since=2020-01-01T00:00": [other],
        "until=2020-01-01T00:00": [],
        f"namespace={site.empty}": [],
    }.items():
        page.goto(f"/runs?saga={saga}&{query}")
        expect(names).to_have_text(found)
    page.goto("/runs?labels=a+in+(")
    says(page, "main [role=alert]", "label selector")
    expect(page.get_by_label("Labels")).to_have_value("a in (")

    page.keyboard.press("/")
    page.keyboard.type(f"{trace}\n")
    expect(names).to_have_text([other])
    for name in ("Skip to the content", other, "pause"):
        page.wait_for_load_state()
        reached = (page.keyboard.press("Tab") or page.evaluate("document.activeElement.innerText") for _ in range(60))
        assert name in reached
        page.keyboard.press("Enter")
        if name == other:
            page.wait_for_url(f"**/{other}")
    says(page, "#detail", "when input.customer")
    expect(page.get_by_role("link", name="pause", expanded=True)).to_be_focused()
    page.get_by_role("button", name="light and dark").press("Enter")
    page.reload()
    expect(page.locator("html")).to_have_css("color-scheme", "dark")
    page.evaluate("localStorage.clear()")


def test_a_saga_s_page_shows_its_paths_and_schedule_and_starts_a_run(site, page, lab):
    page.goto(f"/sagas?namespace={site.empty}")
    says(page, "main", "No sagas to show")
    child = lab.saga(lab.http_step("pack"))
    schema = FORM | {"properties": FORM["properties"] | {"items": {"type": "array"}, "size": {"enum": [1, "1x"]}}}
    trigger = {"schedule": "0 0 29 2 *", "input": {"ticket": "0"}}
    again = {"id": "again", "kind": "loop", "steps": [final_step(lab, "ask", kind="reason")], "max_iterations": 2}
    steps = lab.http_step("hold"), spawn(child), join(), final_step(lab, "ship", pivot=True)
    saga = lab.saga(*steps, again | {"until": {"cel": "true"}}, input_schema=schema, trigger=trigger)
    page.goto(f"/sagas/{lab.namespace}/{lab.saga(spawn('no-such-saga'), join())}")
    says(page, "#not-ready", "no-such-saga")
    expect(page.locator("main form")).to_have_count(0)
    page.goto("/sagas")
    says(page, "main", saga)
    is_usable(page)
    press(page, saga, "link")
    says(page, "#graph", "undo hold", "undo the children of fan", "only goes forward", "up to 2 times")
    says(page, "#schedule", "0 0 29 2 *", "-02-29 00:00:00 UTC")
    row = page.locator("#paths tr", has=page.get_by_role("rowheader", name="ship"))
    expect(row.locator("td")).to_have_text(["is rejected", "Compensated", "fan → hold", "–"])  # noqa: RUF001
    is_usable(page)

    page.get_by_label("ticket").fill("7")
    page.get_by_label("items").fill('[{"id": "oslo"}]')
    page.get_by_label("size").select_option(label="1")
    page.get_by_label("urgent").select_option(label="yes")
    page.get_by_label("The run's name").fill(run := unique("mine"))
    press(page, "Start the run")
    says(page, "#problem", "input.ticket", "no run was started")
    page.get_by_label("ticket").fill("007")
    press(page, "Start the run")
    says(page, "#headline", "Completed.")
    spec = lab.get(run)["spec"]
    assert (spec["input"], spec["started_by"]) == (
        {"ticket": "007", "size": 1, "urgent": True} | items("oslo"),
        site.user,
    )
    press(page, "oslo", "link")
    says(page, "#details", f"{run}, for item oslo")


def test_a_list_shows_its_counts_and_leads_to_its_items_and_to_the_one_that_is_stuck(page, lab):
    for name in ("last", "undo/2"):
        lab.ledger.answer(name, NO)
    run = lab.start(lab.saga(each(lab), lab.http_step("last")), {"items": [0, 1, 2]})
    assert lab.end(run)["phase"] == "FAILED"
    show(page, lab, run)
    says(page, "#steps", "3 items:", "1 stuck")
    press(page, "All the items", "link")
    expect(page.locator("td.saga")).to_have_text(["0", "1", "2"])
    is_usable(page)
    show(page, lab, run)
    press(page, "each/2", "link")
    says(page, "#verdict", "The undo has stopped at work")
    lab.ledger.answer("undo/2", YES)
    show(page, lab, run)
    confirm(page, "Retry what is stuck", "mended", "Each branch or item of each")
    says(page, "#verdict", "All that it did is undone.")


def test_nobody_sees_a_button_that_they_may_not_use_nor_a_run_that_they_may_no_longer_read(site, page, lab):
    run = lab.start(saga := lab.saga(approval(prompt="Pay 20 EUR?")))
    show(page, lab, run)
    expect(page.locator("main").get_by_role("button")).to_have_text(["Approve", "Reject"])
    reads = rule("*", "get list watch", GROUP), ALL[1]
    with rights(site, lab, *reads, rule("sagaactions", "create", GROUP), rule("sagaruns", "reject", GROUP)):
        page.reload()
        expect(page.locator("main :is(button, .button) >> visible=true")).to_have_text(["Reject"])
        assert page.goto(f"/runs/{lab.namespace}/{run}/actions/cancel").status == 403
        page.goto(f"/sagas/{lab.namespace}/{saga}")
        expect(page.locator("main h2").first).to_have_text("Steps")
        expect(page.locator("main form")).to_have_count(0)
        show(page, lab, run)
    with rights(site, lab, rule("*", "list watch", GROUP)):
        says(page, "h1", "You may not see or do this")
        assert "20 EUR" not in page.content()
        expect(page.locator("#connection")).to_be_empty()
        is_usable(page)
    assert page.goto(f"/runs/{lab.namespace}/no-such-run").status == 404
    with closing(site.browser.new_context()) as stranger:
        (other := stranger.new_page()).goto(page.url)
        says(other, "h1", "Sign in to go on")
        assert violations(other) == []


def test_a_page_says_when_it_is_loading_or_offline_and_catches_up(site, page, lab):
    run = lab.start(lab.saga(pause()))
    lab.until(run, phase="RUNNING")
    show(page, lab, run)
    held = []
    page.route("**?step=pause", lambda route: held.append(route), times=1)
    press(page, "pause", "link")
    says(page, "#connection", "Loading")
    eventually(lambda: page.evaluate("1") and held)[0].continue_()
    says(page, "#detail", "wait")

    page.context.set_offline(True)
    try:
        expect(page.locator("#offline")).to_be_visible()
        applied(lab, run, "cancel")
        says(page, "#verdict", "Running at pause.")
        is_usable(page)
    finally:
        page.context.set_offline(False)
    says(page, "#verdict", "Was cancelled at pause. There was nothing to undo.")
    expect(page.locator("#offline")).to_be_hidden()

    show(page, lab, "gone")
    says(page, "#error", "`saga ui` was given no archive")
    show(page, lab, run)
    site.proxy.intercept = lambda request: 503 if request.name == run else None
    try:
        assert page.reload().status == 503
        says(page, "h1", "The cluster is away")
    finally:
        site.proxy.intercept = lambda request: None
    says(page, "h1", run)
