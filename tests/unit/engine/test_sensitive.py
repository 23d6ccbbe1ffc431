"""Secret, random and sensitive values reach their targets exactly, and are stored in the clear nowhere."""

import asyncio
import base64
import json
from dataclasses import replace
from urllib.parse import quote

import pytest

from saga_operator.api.codes import Code, SagaError
from saga_operator.api.sealing import KEY_BYTES, Keyring
from saga_operator.engine.commands import CreateChild
from saga_operator.engine.facts import Hold
from saga_operator.executors.attempts import Broken, NotStarted
from saga_operator.executors.job.driver import manifests, secrets
from saga_operator.kube.api import ApiError
from saga_operator.plan.catalog import Catalog
from tests.unit.engine.harness import HTTP, JOB, Run, given, http, items, job, join, plan, spawn

KEYS = Keyring([b"k" * KEY_BYTES])
PASSWORD = 'hunter2/"$(x)" é+'
LENT = {"secret": {"name": "lent", "key": "pw"}}
MAKE = {"id": "make", "kind": "reason", "output": {"pw": {"random": 32}, "user": {"value": "ann"}}}
MADE = "$.steps.make.output.data.pw"
MISSING = Hold("SecretUnusable", "there is no Secret lent")


def run_of(*steps, secret=PASSWORD, **fields):
    return Run(*steps, facts={"keys": KEYS, "secrets": {("lent", "pw"): secret}}, **fields)


def forms(text):
    data = text.encode()
    return [text, json.dumps(text)[1:-1], quote(text, safe=""), base64.b64encode(data).decode(), data.hex()]


def in_the_clear(stored, text=PASSWORD):
    shown = json.dumps(stored, ensure_ascii=False, default=str)
    return [form for form in forms(text) if json.dumps(form, ensure_ascii=False)[1:-1] in shown]


def catalog(**sagas):
    kind = {"kind": "SagaDefinition"}
    found = [kind | {"metadata": {"name": name}, "spec": {"version": "1"} | spec} for name, spec in sagas.items()]
    return Catalog(found, 16)


def test_a_random_value_is_made_once_and_differs_between_names_and_runs():
    two = MAKE | {"output": {"pw": {"random": 32}, "other": {"random": 32}}}
    use = http("a", **given(pw=MADE, other="$.steps.make.output.data.other"))
    run = run_of(two, use, http("b")).answers(429, 200, 422)
    sent = [send.payload.input for send in run.sends if send.step == "a"]
    assert len(sent) == 3 and sent[0] == sent[1] == sent[2] and sent[0]["pw"] != sent[0]["other"]
    assert len(sent[0]["pw"]) == 32 and sent[0]["pw"].isalnum() and not in_the_clear(run.state.stored(), sent[0]["pw"])
    other = Run(two, use, facts={"keys": KEYS, "run": replace(run.facts.run, uid="f" * 32)})
    assert other.sends[0].payload.input["pw"] != sent[0]["pw"]


def test_a_secret_is_asked_for_and_read_again_for_each_attempt_and_for_the_undo():
    run = Run(http("a", **given(pw=LENT)), http("b"), facts={"keys": KEYS})
    assert [(one.name, one.key) for one in run.once().needs][:1] == [("lent", "pw")] and not run.sends
    for value, code in (("first-one", 429), ("second-one", 200)):
        run.tell(secrets={("lent", "pw"): value}).answers(code)
    run.tell(secrets={("lent", "pw"): "third-one"}).answer(422).finish()
    assert [send.payload.input["pw"] for send in run.sends if send.step == "a"] == [
        "first-one",
        "second-one",
        "third-one",
    ]
    assert run.at == "COMPENSATED STEP_REJECTED" and run.record("a").secrets is None


@pytest.mark.parametrize("step", [http("a", **given(pw=LENT)), http("a", compensation=HTTP | given(pw=LENT))])
def test_a_step_does_not_begin_without_its_own_secret_or_its_undo_s(step):
    run = run_of(step, secret=MISSING)
    assert (run.at, run.state.message, run.sent) == ("RUNNING SecretUnusable", MISSING.message, "")
    assert run.sleep().at == "COMPENSATED STEP_TIMEOUT" and MISSING.message in run.state.message


def test_an_undo_waits_for_a_secret_that_has_gone():
    run = run_of(http("a", **given(pw=LENT)), http("b")).succeed().tell(secrets={("lent", "pw"): MISSING}).answer(422)
    assert (run.at, run.sent) == ("COMPENSATING SecretUnusable", "a, b")
    assert run.tell(keys=Keyring(trouble="none"), secrets={("lent", "pw"): "x"}).at == "COMPENSATING KeyNotReady"
    assert run.tell(keys=KEYS).finish().sent == "a, b, undo a"


def test_what_an_expression_makes_of_one_is_sealed_and_the_same_for_the_undo():
    url = {"template": "db://ann:$[[ steps.make.output.data.pw ]]@host"}
    run = run_of(MAKE, http("a", **given(url=url, user={"cel": "steps.make.output.data.user"})), http("b"))
    run.answers(200, 422)
    first, _, undo = (send.payload.input for send in run.sends)
    assert first == undo and run.record("a").computed == {"user": "ann"}
    assert not in_the_clear(run.state.stored(), first["url"][9:41])


@pytest.mark.parametrize("form", range(5))
@pytest.mark.parametrize("code", [200, 422, 503])
def test_an_echo_is_not_stored(code, form):
    echo = f"got {forms(PASSWORD)[form]}!"
    run = run_of(http("a", **given(pw=LENT))).answer(code, {"message": echo, "code": echo, "id": 7}, message=echo)
    assert not in_the_clear(run.state.stored())
    assert run.output("a")["id"] == 7 if code == 200 else f"HTTP {code}; no more is said" in run.state.message


@pytest.mark.parametrize("code", [200, 422])
def test_nor_is_one_in_the_answer_to_a_later_step_that_was_never_given_it(code):
    run = run_of(MAKE, http("a", **given(pw=MADE)), http("b")).succeed()
    made = run.sends[0].payload.input["pw"]
    run.answer(code, {"message": f"it has {made}", "basic": base64.b64encode(f"ann:{made}!".encode()).decode()})
    stored = json.dumps(run.state.stored())
    assert made not in stored and "it has [secret]" in stored
    assert code != 200 or "[secret]" in run.output("b")["basic"]


def test_nor_one_in_why_an_attempt_failed_or_its_output_is_unusable():
    run = run_of(http("a", **given(pw=LENT))).see(NotStarted, "UrlNotAllowed", f"/{quote(PASSWORD, safe='')} is not")
    assert "/[secret] is not" in run.state.message
    run.sleep().answer(200, unusable=SagaError(Code.OUTPUT_INVALID, f"near {PASSWORD[:7]}"))
    assert run.state.error.code == "OUTPUT_INVALID" and "hunter2" not in str(run.state.stored())


def test_a_sensitive_entry_gets_the_true_answer_and_is_masked_in_the_others():
    kept = {"token": {"from": "$.result.data.token", "sensitive": True}, "id": {"from": "$.result.data.id"}}
    kept |= {"dsn": {"from": "$.result.data.dsn", "sensitive": True}, "whole": {"from": "$.result.data"}}
    undo = HTTP | given(token="$.step.output.data.token", dsn="$.step.output.data.dsn")
    run = run_of(http("a", **given(pw=LENT), output=kept, compensation=undo), http("b"))
    run.answer(200, {"token": "t0ken-made", "id": 1, "dsn": f"db://{PASSWORD}"}).answer(422)
    assert run.output("a") == {"id": 1} and not in_the_clear(run.state.stored(), "t0ken-made")
    assert run.sends[-1].payload.input == {"pw": PASSWORD, "token": "t0ken-made", "dsn": f"db://{PASSWORD}"}
    twice = run_of(http("a", output={"token": kept["token"], "link": {"from": "$.result.data.link"}}))
    twice.answer(200, {"token": "t0ken-made", "link": "/?t=t0ken-made"})
    assert twice.state.error.code == "VALUE_MASKED" and not in_the_clear(twice.state.stored(), "t0ken-made")


def test_what_also_stands_in_the_input_is_not_masked():
    run = run_of(http("a", **given(user=LENT)), secret="acme", input={"name": "acme"}).succeed({"id": "acme-17"})
    assert run.record("a").output == {"data": {"id": "acme-17"}}


@pytest.mark.parametrize(
    "fields",
    [
        given(pw=LENT) | {"input_schema": {"properties": {"pw": {"type": "integer"}}}},
        given(pw=LENT) | {"output": {"n": {"cel": "int(step.input.pw)"}}},
        given(pw=LENT) | {"succeeded": {"cel": "{'a': true}[step.input.pw]"}},
        given(pw=LENT) | {"succeeded": {"cel": "false", "message": "it said $[[ result.data.echo ]]"}},
        given(pw=LENT) | {"output_schema": {"properties": {"echo": {"type": "integer"}}}},
        given(pw=LENT) | {"succeeded": {"cel": "false"}, "compensation": HTTP | given(n={"cel": "{}[step.input.pw]"})},
    ],
)
def test_an_error_quotes_nothing(fields):
    run = run_of(http("a", **fields))
    if run.attempt:
        run.succeed({"echo": PASSWORD})
    assert run.state.error and "hunter2" not in str(run.state.stored())


def test_a_verify_may_compare_it_and_its_answer_is_masked_too():
    verify = HTTP | {"happened": {"cel": "output.pw == step.input.pw"}}
    run = run_of(http("a", **given(pw=LENT), verify=verify, retry={"attempts": 1})).answers(500)
    assert run.succeed({"pw": PASSWORD}).at == "COMPLETED Completed" and run.output("a") == {"pw": "[secret]"}


@pytest.mark.parametrize("large", [False, True])
def test_a_job_gets_it_from_a_secret(large):
    run = run_of(job("a", **given(pw=LENT, user={"value": "ann"}), job=JOB["job"] | {"large": large}))
    manifest, data = manifests.job_manifest(run.facts.run, run.state, run.sends[0]), manifests.secret_data(run.sends[0])
    assert not in_the_clear(manifest) and "hunter2" not in str(manifest) and "'value': 'ann'" in str(manifest)
    assert base64.b64decode(data["SAGA_IN_PW"]).decode() == PASSWORD
    assert json.loads(base64.b64decode(data["SAGA_INPUT"])) == {"pw": PASSWORD, "user": "ann"}


def test_a_refusal_of_that_secret_quotes_none_of_it():
    class Refusing:
        async def get(self, *_):
            return {"metadata": {"uid": "of-the-lease"}}

        async def create(self, kind, secret):
            raise ApiError(400, f"a webhook denies {secret['data']}")

    run = run_of(job("a", **given(pw=LENT)))
    manifest, data = manifests.job_manifest(run.facts.run, run.state, run.sends[0]), manifests.secret_data(run.sends[0])
    with pytest.raises(ApiError) as refusal:
        asyncio.run(secrets.make(Refusing(), manifest, data))
    assert refusal.value.message == f"a webhook denies {dict.fromkeys(data, '[secret]')}"


def family(child_steps, **child):
    given_to = {"pw": LENT, "id": {"from": "$.item.id"}}
    steps = [spawn(input=given_to, result_from="$.input.id"), join()]
    return steps, catalog(saga={"steps": steps}, child={"steps": child_steps} | child)


def test_a_child_gets_it_sealed_and_no_other_run_can_open_that():
    schema = {"required": ["pw"], "properties": {"pw": {"type": "string"}}}
    steps, both = family([http("work", **given(pw="$.input.pw"))], input_schema=schema)
    childs_plan = both.saga("child", "1", ["pw"]).plan
    facts = {"keys": KEYS, "secrets": {("lent", "pw"): PASSWORD}, "spawns": {"fan": childs_plan}}
    a, b = (order.spec for order in Run(*steps, input=items("ab"), facts=facts).asked(CreateChild))
    assert a.input == {"id": "a"} and not in_the_clear(a.model_dump())

    def child(parent, keys=KEYS):
        run = Run(input=a.input, parent=parent, facts={"keys": keys}).order("run")
        return run.with_plan(childs_plan)

    assert child(a.parent).sends[0].payload.input == {"pw": PASSWORD}
    stolen = child(b.parent.model_copy(update={"sealed_input": a.parent.sealed_input}))
    assert not stolen.sends and "cannot be opened" in stolen.state.message
    assert child(a.parent, Keyring([b"o" * KEY_BYTES])).tell().at == "FAILED KEY_LOST"


def test_a_spawn_waits_for_its_secret_and_quotes_none():
    steps, both = family([http("work")], input_schema={"properties": {"pw": {"type": "integer"}}})
    assert run_of(*steps, input=items("a"), secret=MISSING).at == "RUNNING SecretUnusable"
    facts = {"keys": KEYS, "secrets": {("lent", "pw"): PASSWORD}, "spawns": {"fan": both.saga("child", "1").plan}}
    run = Run(*steps, input=items("a"), facts=facts)
    assert run.at == "COMPENSATED SPAWN_INVALID_ITEM" and "hunter2" not in str(run.state.stored())
    slow = run_of(*steps, input=items("a"), creates=False).tell(secrets={("lent", "pw"): MISSING})
    assert slow.at == "RUNNING SecretUnusable"


def test_a_child_that_would_let_it_out_is_refused_in_its_parent_only():
    _, both = family([http("work")], output={"pw": {"from": "$.input.pw"}})
    assert both.saga("child", "1").ready
    assert "spawn.input" in (why := both.saga("saga", "1").message) and "input.pw, which is sensitive" in why


def test_a_mended_version_may_not_take_it_for_an_ordinary_value():
    steps = [MAKE, http("a", compensation=HTTP | given(pw=MADE)), http("b")]
    run = run_of(*steps).answers(200, 422, 422)
    careless = plan(MAKE | {"output": {"pw": {"value": "x"}}}, *steps[1:], version="2")
    assert "data.pw is sensitive in this run" in run.ask("retry", saga_version="2", plan=careless)
    assert run.do("retry", saga_version="2", plan=plan(*steps, version="2")).finish().state.phase == "COMPENSATED"


TOKEN = {"token": {"from": "$.result.data.token", "sensitive": True}}
REFUSED = {
    "the saga's output": ({"output": {"pw": {"from": MADE}}}, "output.pw: reads"),
    "a lock": ({"lock": LENT}, "lock: is sensitive"),
    "when": ([http("a", when={"cel": "steps.make.output.data.pw != ''"})], "when: reads"),
    "a test for it": ([http("a", when={"cel": "has(steps.make.output.data.pw)"})], "when: reads"),
    "a duration": ([{"id": "a", "kind": "wait", "duration": "$[[ steps.make.output.data.pw ]]"}], "duration: reads"),
    "an image": ([job("a", job={"script": "s", "image": {"from": MADE, "allow": ["x"]}})], "job.image: reads"),
    "items": ([spawn(items_from="$.steps.make.output.data")], "items_from: reads"),
    "a match": ([http("a", reply={"success": "t", "match": {"event": "$.id", "equals": LENT}})], "equals: is"),
    "a message": ([http("a", **given(p=LENT), succeeded={"cel": "true", "message": "$[[ step.input.p ]]"})], "message"),
    "the text": ([http("a", output=TOKEN, succeeded={"cel": "true", "message": "$[[ result.text ]]"})], "result.text"),
    "an undo's output": ([http("a", compensation=HTTP | {"output": {"p": {"from": MADE}}})], "output.p: reads"),
    "an undo's random": ([http("a", compensation=HTTP | {"output": {"p": {"random": 9}}})], "step's own output"),
    "a Job's answer": ([job("a", output=TOKEN)], "would hide nothing: whoever may read its pod"),
    "a reply": ([http("a", reply={"success": "t"}, output=TOKEN)], "would hide nothing: whoever may read SagaEvents"),
    "random and more": ([http("a", output={"p": {"random": 9, "cel": "1"}})], "goes with no other field"),
    "a verify's relabelling": (
        [http("a", output=TOKEN, verify=HTTP | {"output": {"id": {"from": "$.result.data.token"}}})],
        "verify.output.id: reads",
    ),
}


@pytest.mark.parametrize("case", REFUSED)
def test_it_is_refused_in(case):
    more, words = REFUSED[case]
    spec = {"steps": [MAKE, *more]} if isinstance(more, list) else {"steps": [MAKE]} | more
    verdict = catalog(saga=spec, child={"steps": [job("work")]}).saga("saga", "1")
    assert not verdict.ready and words in verdict.message


@pytest.mark.parametrize(("made", "sent"), [("true", "a"), ("false", "")])
def test_to_ask_whether_its_step_ran_is_not_to_read_it(made, sent):
    assert run_of(MAKE | {"when": {"cel": made}}, http("a", when={"cel": "has(steps.make)"})).sent == sent


@pytest.mark.parametrize(("written", "value", "nap"), [("$[[ input.d ]]", "1h30m", 5400), ("$[[ input.d ]]m", 2, 120)])
def test_a_duration_may_come_from_data(written, value, nap):
    run = Run({"id": "a", "kind": "wait", "duration": written}, input={"d": value})
    assert run.nap == nap and run.sleep().at == "COMPLETED Completed"


@pytest.mark.parametrize("value", [30, "soon", "-5s", "5s\n"])
def test_one_that_is_no_duration_fails_by_name(value):
    run = Run({"id": "a", "kind": "wait", "duration": "$[[ input.d ]]"}, input={"d": value})
    assert run.at == "COMPENSATED INPUT_INVALID" and "duration: " in run.state.message


MINE = HTTP | {"rejected": {"cel": "result.data.owner != saga.trace_id", "message": "it is another's"}}


@pytest.mark.parametrize("code", [409, 422])
def test_a_second_create_is_verified_once_the_first_cannot_be_at_work(code):
    run = Run(http("a", verify=MINE)).see(Broken, "Unanswered", "closed")
    while run.sent.split(", ")[-1] == "a":
        run.answers(code) if run.attempt or run.at == "RUNNING Backoff" else run.sleep()
    assert 30 <= (run.now - run.facts.run.created).total_seconds() < 70
    assert run.succeed({"owner": run.state.trace_id}).at == "COMPLETED Completed"


def test_what_a_verify_calls_another_s_is_not_undone():
    run = Run(http("a", verify=MINE)).answers(500, 422).sleep().succeed({"owner": "someone"})
    assert (run.state.phase, run.sent) == ("COMPENSATED", "a, a, verify a") and "another's" in run.state.message
    assert Run(http("a", verify=MINE)).answers(500, 422, 404).sent == "a, a, verify a, undo a"
    taken = Run(http("a", verify=MINE, output_schema={"required": ["id"]})).succeed().succeed({"owner": "someone"})
    assert taken.sent == "a, verify a, undo a"


@pytest.mark.parametrize(("verb", "undone"), [("retry", ", undo a"), ("skip", "")])
def test_what_may_be_another_s_is_undone_only_on_a_person_s_word(verb, undone):
    run = Run(http("a", verify=MINE)).answers(500, 422, 500, 500, 500)
    asked = "a, a, verify a, verify a, verify a"
    assert (run.at, run.sent) == ("FAILED UNDO_CONFLICT", asked)
    assert (run.do(verb).finish().state.phase, run.sent) == ("COMPENSATED", asked + undone)
    assert Run(http("a", verify=HTTP)).answers(500, 422, 500, 500, 500).sent == f"{asked}, undo a"


def test_a_wait_for_an_event_begins_once_its_secret_is_there():
    signed = {"id": "a", "kind": "wait", "reply": {"success": "t"}, "output": {"pw": LENT}}
    run = run_of(signed, http("b", **given(pw="$.steps.a.output.data.pw")), secret=MISSING)
    assert run.at == "RUNNING SecretUnusable"
    run.tell(secrets={("lent", "pw"): PASSWORD}).event("t", subject=run.state.open_command.id)
    assert run.sends[0].payload.input == {"pw": PASSWORD}


def test_a_short_text_that_a_secret_happens_to_be_the_base64_of_is_not_masked():
    run = run_of(http("a", **given(pw=LENT)), secret=base64.b64encode(b"admin").decode()).succeed({"role": "admin"})
    assert run.output("a") == {"role": "admin"}


@pytest.mark.parametrize(("code", "said", "stops"), [(400, "name already taken", True), (400, "too long", False)])
def test_with_no_verify_a_name_that_is_taken_is_not_deleted_unasked(code, said, stops):
    run = (
        Run(http("a", compensation={"http": {"service": "s", "method": "DELETE"}}))
        .answer(500)
        .sleep()
        .answer(code, message=said)
    )
    assert (run.at == "FAILED UNDO_CONFLICT", "undo a" in run.sent) == (stops, not stops)
    assert (run.do("retry") if stops else run).finish().state.phase == "COMPENSATED"


def test_a_message_shows_a_service_s_words_round_the_mask_and_a_missing_path_is_named():
    step = http("a", **given(pw=LENT), rejected={"cel": "true", "message": "$[[ result.data.why ]]"})
    assert run_of(step).answer(400, {"why": f"{PASSWORD} is weak"}).state.message == "[secret] is weak"
    assert "nothing at $.input.user" in run_of(http("a", **given(pw=LENT, user="$.input.user"))).state.message


def test_nor_does_one_that_is_no_base64_at_all_get_out_by_the_error():
    body = {"cel": "base64.decode(step.input.pw)"}
    run = run_of(http("a", **given(pw=LENT), output={"plain": body})).succeed()
    assert run.state.error and not in_the_clear(run.state.stored())


def test_a_short_decoded_text_is_masked_only_as_a_word():
    step = http("a", **given(pw=LENT), http={"service": "s", "body": {"cel": "base64.decode(step.input.pw)"}})
    assert run_of(step, secret=base64.b64encode(b"ann").decode()).succeed({"id": "annex"}).output("a") == {
        "id": "annex"
    }
