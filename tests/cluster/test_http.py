"""What an HTTP command carries, and what each kind of answer means."""

import gzip
import threading
import time
from email.utils import formatdate

import pytest
from cloudevents.core.bindings.http import HTTPMessage, from_http_event

from saga_operator.api import limits
from tests.support.lab import BRIEF, HOST, eventually, unique
from tests.support.servers import RawServer, expose, response

ONCE, TWICE = {"attempts": 1}, {"attempts": 2, "backoff": "50ms"}


def in_turn(*answers):
    """Gives each answer once, and the last one from then on."""
    left = list(answers)
    return lambda _call: left.pop(0) if len(left) > 1 else left[0]


def with_http(lab, id, retry=ONCE, **http):
    step = lab.http_step(id, retry=retry)
    step["http"] |= http
    return step


def test_a_command_is_a_cloudevent_with_its_id_and_trace(lab):
    given = {"text": 'a "b"\n$(X) ü', "none": None, "list": [1, 2.5]}
    lab.ledger.answer("a", (201, {"id": 7, "gone": None}))
    saga = lab.saga(lab.http_step("a", **{"with": {name: {"from": f"$.input.{name}"} for name in given}}))
    run = lab.start(saga, given)
    status = lab.end(run)
    (call,) = lab.ledger.calls(run)
    event = from_http_event(HTTPMessage(dict(call.headers), call.body))
    assert (call.method, event.get_data()) == ("POST", given)
    assert event.get_id() == event.get_subject() == call.command_id
    assert event.get_type() == f"dev.sagaoperator.forward.{saga}.a"
    assert event.get_source() == f"/namespaces/{lab.namespace}/sagaruns/{run}"
    assert call.headers["traceparent"].split("-")[:2] == ["00", status["trace_id"]]
    assert call.headers["Host"] == f"ledger.{lab.namespace}.svc:80"
    assert "Saga-Forward-Command-Id" not in call.headers and "Authorization" not in call.headers
    assert status["steps"][0]["output"] == {"data": {"id": 7, "gone": None}}


def test_method_path_body_and_headers_shape_the_request(lab):
    bound = {"with": {"id": {"value": "a/b?c=d&e #ü%"}}}
    headers = {"content-type": {"value": "application/merge-patch+json"}, "X-Site": {"value": "berlin"}}
    patch = with_http(lab, "a", method="PATCH", path="/x/{id}", body={"value": [1]}, headers=headers) | bound
    get = with_http(lab, "b", method="GET", path="/x?id={id}") | bound
    run = lab.start(lab.saga(patch, get))
    assert lab.end(run)["phase"] == "COMPLETED"
    first, second = lab.ledger.calls(run)
    escaped = "a%2Fb%3Fc%3Dd%26e%20%23%C3%BC%25"
    assert (first.method, first.name, first.body) == ("PATCH", f"x/{escaped}", b"[1]")
    assert first.headers.get_all("Content-Type") == ["application/merge-patch+json"]
    assert first.headers["X-Site"] == "berlin"
    assert (second.method, second.name, second.body) == ("GET", f"x?id={escaped}", b"")


REJECTED = "STEP_REJECTED", ["a", "b", "undo-a"]
NOT_TAKEN = "STEP_FAILED", ["a", "b", "b", "undo-a"]
UNCERTAIN = "STEP_FAILED", ["a", "b", "b", "undo-b", "undo-a"]


@pytest.mark.parametrize(
    ("codes", "outcome"),
    [([400, 401, 404, 409, 422], REJECTED), ([408, 425, 429], NOT_TAKEN), ([500, 503], UNCERTAIN)],
)
def test_the_status_decides_what_is_retried_and_what_is_undone(lab, codes, outcome):
    lab.ledger.answer("b", lambda call: (call.input["code"], {"code": "NO", "message": "not today"}))
    step = lab.http_step("b", BRIEF, retry=TWICE, **{"with": {"code": {"from": "$.input.code"}}})
    saga = lab.saga(lab.http_step("a"), step)
    for code, run in [(code, lab.start(saga, {"code": code})) for code in codes]:
        status = lab.end(run)
        assert (status["phase"], status["error"]["code"], lab.ledger.effects(run)) == ("COMPENSATED", *outcome)
        assert status["error"]["message"] == f"HTTP {code}: NO: not today"


def test_success_codes_and_reject_codes_replace_the_defaults(lab):
    lab.ledger.answer("a", (409, {"exists": True}))
    lab.ledger.answer("b", in_turn((404, {}), (501, {})))
    run = lab.start(lab.saga(with_http(lab, "a", success_codes=[409]), with_http(lab, "b", TWICE, reject_codes=[501])))
    status = lab.end(run)
    assert (status["completed_steps"], status["error"]["code"]) == (["a"], "STEP_REJECTED")
    # The 404 was no longer a promise that nothing changed.
    assert lab.ledger.effects(run) == ["a", "b", "b", "undo-b", "undo-a"]


@pytest.mark.parametrize("method", ["POST", "PUT"])
def test_a_conflict_after_silence_is_retried_and_every_send_is_an_attempt(lab, method):
    lab.ledger.answer("a", in_turn(None, (409, {}), (200, {})))
    run = lab.start(lab.saga(with_http(lab, "a", {"backoff": "50ms"}, method=method)))
    assert lab.end(run)["phase"] == "COMPLETED"
    calls = lab.ledger.calls(run)
    assert [call.headers["Saga-Attempt"] for call in calls] == ["1", "2", "3"]
    assert len({call.command_id for call in calls}) == 1


def test_a_rejection_after_silence_is_undone_under_the_forward_commands_id(lab):
    lab.ledger.answer("a", in_turn(None, (422, {})))
    run = lab.start(lab.saga(lab.http_step("a", BRIEF)))
    assert lab.end(run)["error"]["code"] == "STEP_REJECTED"
    first, _, undo = lab.ledger.calls(run)
    assert (undo.name, undo.headers["Saga-Uncertain"]) == ("undo-a", "true")
    assert undo.headers["Saga-Forward-Command-Id"] == first.command_id != undo.command_id


def test_a_request_in_flight_when_the_operator_dies_is_sent_again_under_its_id(lab):
    gate = lab.ledger.hold("a")
    run = lab.start(lab.saga(lab.http_step("a", retry=ONCE)))
    eventually(lambda: lab.ledger.calls(run))
    assert lab.status(run)["steps"][0]["forward"]["attempts"] == 1
    lab.operator.kill()
    gate.set()
    lab.operator.start()
    assert lab.end(run)["phase"] == "COMPLETED"
    first, second = lab.ledger.calls(run)
    assert (second.command_id, second.headers["Saga-Attempt"]) == (first.command_id, "2")


def test_a_service_that_cannot_be_reached_is_not_undone(lab):
    with RawServer(HOST, None) as server:
        service = expose(lab, server.port)
    run = lab.start(lab.saga(with_http(lab, "a", TWICE, service=service)))
    status = lab.end(run)
    assert (status["phase"], lab.ledger.effects(run)) == ("COMPENSATED", [])
    assert status["error"]["message"] == f"Unreachable: {service}: Connection refused"


@pytest.mark.parametrize(
    "header",
    [lambda: "2", lambda: formatdate(time.time() + 3, usegmt=True), lambda: time.asctime(time.gmtime(time.time() + 3))],
    ids=["seconds", "date", "date without a zone"],
)
def test_retry_after_is_honoured(lab, header):
    lab.ledger.answer("a", lambda _: (429, {}, {"Retry-After": header()}) if len(lab.ledger.all) == 1 else (200, {}))
    run = lab.start(lab.saga(lab.http_step("a")))
    assert lab.end(run)["phase"] == "COMPLETED"
    first, second = lab.ledger.calls(run)
    assert second.at - first.at >= 1.99


def test_retry_after_does_not_outlast_the_step_and_a_senseless_one_is_ignored(lab):
    lab.ledger.answer("a", in_turn(*((503, {}, {"Retry-After": text}) for text in ("soon", "-1", "²")), (200, {})))
    lab.ledger.answer("b", (503, {}, {"Retry-After": "9" * 30}))
    run = lab.start(
        lab.saga(lab.http_step("a", BRIEF), lab.http_step("b", timeout="5s", compensation={"none": "a test"}))
    )
    assert lab.end(run)["error"]["code"] == "STEP_TIMEOUT"
    assert lab.ledger.effects(run) == ["a"] * 4 + ["b", "undo-a"]


def text_of(size):
    return b'"' + b"x" * (size - 2) + b'"'


@pytest.mark.parametrize(
    ("answer", "data"),
    [
        ((204, b""), {}),
        ((200, b"OK", {"Content-Type": "text/plain"}), {}),
        ((200, b'\xef\xbb\xbf{"a": 1}\r\n'), {"a": 1}),
        ((200, text_of(limits.LARGE)), "x" * (limits.LARGE - 2)),
    ],
    ids=["empty", "text", "BOM", "at the limit"],
)
def test_the_reply_is_the_output(lab, answer, data):
    lab.ledger.answer("a", answer)
    status = lab.end(lab.start(lab.saga(lab.http_step("a"))))
    assert (status["phase"], status["steps"][0]["output"]) == ("COMPLETED", {"data": data})


@pytest.mark.parametrize(
    ("answer", "code"),
    [
        ((200, text_of(limits.LARGE + 1)), "OUTPUT_TOO_LARGE"),
        ((200, gzip.compress(text_of(5_000_000)), {"Content-Encoding": "gzip"}), "OUTPUT_TOO_LARGE"),
        ((200, b'{"cut": '), "OUTPUT_INVALID"),
        ((200, b'{"n": NaN}'), "OUTPUT_INVALID"),
    ],
    ids=["over the limit", "compressed", "cut", "NaN"],
)
def test_a_success_with_an_unusable_reply_fails_by_name_and_is_undone(lab, answer, code):
    lab.ledger.answer("a", answer)
    run = lab.start(lab.saga(lab.http_step("a")))
    assert (lab.end(run)["error"]["code"], lab.ledger.effects(run)) == (code, ["a", "undo-a"])


def _endless(piece, pause):
    def answer(connection):
        connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\n\r\n")
        for _ in range(2000):
            connection.sendall(piece)
            time.sleep(pause)

    return answer


@pytest.mark.parametrize(
    ("answer", "timeout", "said"),
    [
        (_endless(b" " * 65536, 0.1), "30s", "the reply is over 256,000 bytes"),
        (_endless(b" ", 0.1), "3s", "Unanswered: no answer in 3s"),
        (lambda connection: connection.sendall(b"220 mail ready\r\n\r\n"), BRIEF, "Unanswered: the reply is not HTTP"),
        (lambda connection: connection.sendall(response(200, b"12345")[:-2]), BRIEF, "Unanswered: the reply is cut"),
    ],
    ids=["endless", "dripping", "not HTTP", "cut short"],
)
def test_a_reply_is_bounded_in_size_and_time(lab, answer, timeout, said):
    with RawServer(HOST, answer) as server:
        run = lab.start(lab.saga(with_http(lab, "a", service=expose(lab, server.port), timeout=timeout)))
        assert lab.end(run)["error"]["message"].startswith(said)
    assert (len(server.requests), lab.ledger.effects(run)) == (1, ["undo-a"])


@pytest.mark.parametrize(
    ("answer", "phase", "undone"),
    [
        ((200, {"state": "paid"}), "COMPLETED", False),
        ((200, {"state": "void"}), "COMPENSATED", True),
        ((404, {}), "COMPENSATED", True),
        ((403, {}), "COMPENSATED", True),
    ],
)
def test_verify_settles_a_lost_answer_and_anything_but_yes_is_undone(lab, answer, phase, undone):
    lab.ledger.answer("pay", None)
    lab.ledger.answer("find", answer)
    verify = lab.http("find") | {"happened": {"cel": "output.state == 'paid'"}}
    run = lab.start(lab.saga(lab.http_step("pay", BRIEF, retry=ONCE, verify=verify)))
    status = lab.end(run)
    asked = 3 if answer[0] == 403 else 1
    assert (status["phase"], lab.ledger.effects(run)) == (phase, ["pay"] + ["find"] * asked + ["undo-pay"] * undone)
    pay, find, *_ = lab.ledger.calls(run)
    assert find.headers["Saga-Forward-Command-Id"] == pay.command_id
    assert status["steps"][0].get("output") == (None if undone else {"data": {"state": "paid"}})


def test_a_slow_service_gets_a_bounded_share_and_holds_up_no_other_run(new_lab):
    lab, gate = new_lab("--requests-per-service", "3"), threading.Event()

    def late(connection):
        gate.wait(300)
        connection.sendall(response(200).replace(b"\r\n", b"\r\nConnection: close\r\n", 1))

    with RawServer(HOST, late) as slow:
        saga = lab.saga(with_http(lab, "a", service=expose(lab, slow.port), timeout="5m"))
        # More than the operator has workers.
        runs = [lab.start(saga, name=unique("slow")) for _ in range(40)]
        for run in runs:
            lab.until(run, phase="RUNNING")
        eventually(lambda: len(slow.requests) >= 3)
        assert lab.end(lab.start(lab.saga(lab.http_step("quick"))))["phase"] == "COMPLETED"
        assert len(slow.requests) == 3

        sent = {headers["Saga-Id"].partition(":")[2] for headers in slow.requests}
        queued = next(run for run in runs if run not in sent)
        lab.act(queued, "cancel")
        assert (lab.end(queued)["phase"], lab.ledger.effects(queued)) == ("COMPENSATED", [])

        gate.set()
        assert {lab.end(run)["phase"] for run in runs if run != queued} == {"COMPLETED"}
        assert len(slow.requests) == 39


def test_runs_that_retry_against_a_service_that_is_down_take_turns_until_it_is_back(lab):
    lab.ledger.answer("down", (503, {}))
    saga = lab.saga(lab.http_step("down", retry={"backoff": "50ms"}))
    runs = [lab.start(saga) for _ in range(10)]
    assert "fails for many runs" in lab.until(runs[-1], reason="WaitingForService")["message"]
    lab.ledger.answer("down", (200, {}))
    assert [lab.end(run)["phase"] for run in runs] == ["COMPLETED"] * 10
    assert all(len({call.command_id for call in lab.ledger.calls(run)}) == 1 for run in runs)
