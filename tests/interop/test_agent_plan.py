"""examples/agent-plan and the catalog's steps for it, on llama.cpp and the MCP SDK's server.

The model is small and its choice varies, so a run is held to whatever plan it made. The sandboxes are the judge.
"""

import json
from pathlib import Path

import pytest

from tests.support.catalog import CATALOG, connect, definitions, use
from tests.support.examples import EXAMPLES, saga
from tests.support.lab import HOST, eventually
from tests.support.programs import Api, free_port, program, running
from tests.support.servers import expose
from tests.support.shelf import all_cases, example_test

EXAMPLE = EXAMPLES / "agent-plan"
CODE = "# TODO: greet\nprint('hello')\n"
REPORTS = {"syntax": "it compiles", "lines": "2 lines", "todos": "1 to do"}
PATIENCE = 900


@pytest.fixture(scope="module")
def sandboxes(_shared_lab, tmp_path_factory):
    home, folder = Path(program("llama-server")).parents[1] / "envs/agent", tmp_path_factory.mktemp("sandboxes")
    llama, tools = free_port(HOST), free_port(HOST)
    model = ["nice", "llama-server", "--model", home / "model.gguf", "--ctx-size", "1024", "--threads", "1"]
    with (
        running([*model, "--host", HOST, "--port", str(llama)], Api(f"http://{HOST}:{llama}"), "/health"),
        running(
            [home / "bin/python", EXAMPLE / "tools.py", folder, HOST, str(tools)], Api(f"http://{HOST}:{tools}"), "/"
        ),
    ):
        expose(_shared_lab, llama, "llama")
        expose(_shared_lab, tools, "tools")
        _shared_lab.kubectl("apply", "-f", CATALOG, "-f", EXAMPLE)
        yield folder


def output(status, step):
    return next(one for one in status["steps"] if one["id"] == step)["output"]["data"]


def reports(sandboxes):
    return {one.name: (one / "report.txt").read_text() for one in sandboxes.iterdir()}


def test_the_model_s_plan_chooses_the_children_and_each_works_in_its_own_sandbox(lab, sandboxes):
    run = lab.start("review", {"request": "Count the lines and the todos.", "code": CODE})
    status = lab.end(run, PATIENCE)
    assert status["phase"] == "COMPLETED", status["message"]
    planned, children = list(dict.fromkeys(output(status, "plan")["answer"]["checks"])), lab.children(run)
    assert planned and sorted(children) == sorted(planned)
    assert reports(sandboxes) == {lab.status(children[check])["trace_id"]: REPORTS[check] for check in planned}
    assert status["output"] == {"passed": True, "report": [f"{check}: {REPORTS[check]}" for check in planned]}
    saga(lab, "undo", run)
    lab.until(run, phase="COMPENSATED")
    assert reports(sandboxes) == {}


def test_an_answer_that_is_cut_off_fails(lab, sandboxes):
    schema = {"type": "object", "required": ["story"], "properties": {"story": {"type": "string"}}}
    step = use("chat-json", model="local", prompt="Tell a story.", schema=schema, max_tokens=2)
    status = lab.end(lab.start(lab.saga(step)), PATIENCE)
    assert status["error"]["message"] == "the answer is incomplete: its finish_reason is length"


def review_with_plan(lab, *checks):
    """With the ledger in the model's place, for a plan that it cannot be relied on to make."""
    choice = {"finish_reason": "stop", "message": {"content": json.dumps({"checks": checks})}}
    lab.ledger.answer("v1/chat/completions", (200, {"choices": [choice]}))
    connect(lab, "chat", "ledger", "/v1")
    try:
        return lab.end(lab.start("review", {"request": "Check it.", "code": "print(\n"}))
    finally:
        lab.kubectl("apply", "-f", EXAMPLE)


def test_a_child_whose_tool_fails_loses_its_sandbox_and_is_reported(lab, sandboxes):
    status = review_with_plan(lab, "syntax", "lines", "lines")
    failed, counted = status["output"]["report"]
    assert (status["output"]["passed"], counted) == (False, "lines: 1 lines")
    assert failed.startswith("syntax: the tool failed: ") and "line 1: " in failed
    assert list(reports(sandboxes).values()) == ["1 lines"]
    lab.act(status["saga_id"].partition(":")[2], "undo")
    eventually(lambda: not any(sandboxes.iterdir()))


def test_a_plan_cannot_reach_another_tool(lab, sandboxes):
    status = review_with_plan(lab, "lines", "remove_sandbox")
    assert (status["phase"], status["error"]["step"], reports(sandboxes)) == ("COMPENSATED", "dispatch", {})


def test_a_tool_that_the_server_lacks_fails(lab, sandboxes):
    status = lab.end(lab.start(lab.saga(use("mcp-query", tool="absent"))))
    assert status["phase"] == "COMPENSATED" and "Unknown tool" in status["error"]["message"]


def test_the_server_s_event_stream_is_read(lab, sandboxes):
    # Asked for progress, it streams at once, and not only after 15 seconds of work.
    (step,) = definitions("mcp-query")
    step["metadata"]["name"] = "streamed"
    step["spec"]["http"]["body"]["template"]["params"]["_meta"]["progressToken"] = 1
    step["spec"]["output"]["type"] = {"cel": "result.headers['content-type']"}
    lab.kubectl("apply", "-f-", input=json.dumps(step))
    own = {"sandbox": "0" * 32}
    steps = (
        use("mcp-query", "open", tool="open_sandbox", arguments=own | {"code": CODE}),
        use("streamed", "count", tool="lines", arguments=own),
        use("mcp-query", "remove", tool="remove_sandbox", arguments=own),
    )
    counted = output(lab.end(lab.start(lab.saga(*steps))), "count")
    assert counted["type"].startswith("text/event-stream") and counted["structured"] == {"result": "2 lines"}


def test_its_undos_pass_saga_test(lab, sandboxes):
    words = ("--saga", "review-check", "-i", "check=lines", "-i", f"code={CODE}", "--strict")
    done = example_test(lab, "agent-plan", *words, of=sandboxes)
    assert done.passed == all_cases("sandbox", "check")
    words = ("-i", "request=Count the lines.", "-i", f"code={CODE}", "--case", "whole-run")
    assert example_test(lab, "agent-plan", *words, of=sandboxes).passed == [("", "whole-run")]
