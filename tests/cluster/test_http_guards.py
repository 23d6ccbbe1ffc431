"""Where the operator will not send a command, and what becomes of Secrets. Every target is a server of the test's."""

import json
from base64 import b64encode
from contextlib import closing
from operator import methodcaller
from urllib.parse import quote

import pytest

from saga_operator.api import names
from saga_operator.kube.api import CORE_EVENTS, SECRETS, SERVICES
from tests.support.lab import HOST, SLICES, RefusedError, eventually, unique
from tests.support.ledger import Ledger
from tests.support.servers import RawServer, certificate, expose, response, serving
from tests.support.stand_in import Authority


def call(lab, attempts=1, input=None, **http):
    """A run of one step, whose undo goes to the ledger."""
    step = lab.http_step("a", http=http, retry={"attempts": attempts, "backoff": "100ms", "max_backoff": "200ms"})
    return lab.start(lab.saga(step | {"with": {name: {"value": value} for name, value in (input or {}).items()}}))


def refusal(lab, run):
    """Why the run sent nothing, and so had nothing to undo."""
    status = lab.end(run)
    assert (status["phase"], lab.ledger.effects(run)) == ("COMPENSATED", [])
    return status["error"]["message"]


def unready(lab, run):
    return lab.until(run, reason="DefinitionNotReady")["message"]


def secret(lab, value, label="true"):
    name, data = unique("secret"), value if isinstance(value, bytes) else value.encode()
    labels = {names.HTTP_SECRET: label} if label else {}
    lab.create(SECRETS, name, metadata={"labels": labels}, data={"key": b64encode(data).decode()})
    return {"name": name, "key": "key"}


def authorized(key):
    return {"service": "ledger", "path": "/a", "headers": {"Authorization": {"secret": key}}}


def test_only_a_service_with_a_cluster_ip_is_called_and_only_on_its_ports(lab):
    port, outside, headless = lab.ledger.port, unique("outside"), unique("headless")
    lab.create(SERVICES, outside, spec={"type": "ExternalName", "externalName": HOST, "ports": [{"port": port}]})
    lab.create(SERVICES, headless, spec={"clusterIP": "None", "ports": [{"port": port}]})
    labels = {"labels": {"kubernetes.io/service-name": headless}}
    lab.create(SLICES, headless, labels, addressType="IPv4", endpoints=[{"addresses": [HOST]}], ports=[{"port": port}])
    for name in (outside, headless):
        run = call(lab, 1000, service=name, port=port)
        assert refusal(lab, run) == f"ServiceNotAllowed: Service {name} has no cluster IP"
    assert refusal(lab, call(lab, service="ledger", port=port)) == f"ServiceNotFound: Service ledger has no port {port}"


def test_a_missing_service_is_named_and_waited_for(lab):
    name = unique("late")
    run = call(lab, 1000, service=name, path="/a", timeout="2s")
    eventually(lambda: f"there is no Service {name} in namespace {lab.namespace}" in lab.status(run).get("message", ""))
    lab.expose(name, lab.ledger.port)
    assert (lab.end(run)["phase"], lab.ledger.effects(run)) == ("COMPLETED", ["a"])


def test_no_url_is_allowed_by_default(lab):
    url = f"http://{HOST}:{lab.ledger.port}/a"
    assert f"{url} is not among this installation's http.allowedUrls" in unready(lab, call(lab, url=url))


def test_an_installation_reaches_its_allowed_urls_and_no_other_namespace_or_secret(lab, new_lab):
    with closing(Ledger(HOST)) as outside:
        origin = f"http://{HOST}:{outside.port}"
        strict = new_lab("--allow-url", f"{origin}/api", secrets_readable=False)
        for run in (call(strict, url=f"{origin}/api"), call(strict, url=f"{origin}/api/", path="/v1?to=/..")):
            assert strict.end(run)["phase"] == "COMPLETED"
        paths = ("/", "/api-admin", "/api/../admin", "/api/%2e%2e/admin", "/api/..;/admin", "/api%2Fadmin")
        refused = [call(strict, url=origin, path=path) for path in paths]
        refused += [call(strict, url=url) for url in (f"https{origin[4:]}/api", f"http://{HOST}:{lab.ledger.port}/api")]
        for run in refused:
            assert "is not among" in unready(strict, run)
        bound = call(strict, 1000, {"top": "admin"}, url=origin, path="/{top}/v1")
        assert refusal(strict, bound).startswith("UrlNotAllowed: ")
        assert (sorted(outside.effects()), lab.ledger.all) == (["api", "api/v1?to=/.."], [])

    theirs = expose(lab, lab.ledger.port)
    assert refusal(strict, call(strict, service=theirs)).startswith("ServiceNotFound: ")
    with pytest.raises(RefusedError, match=r"http\.service"):
        call(strict, service=f"{theirs}.{lab.namespace}")
    assert lab.ledger.all == []

    assert "http.secretNamespaces" in refusal(strict, call(strict, **authorized(secret(strict, "hunter2"))))


@pytest.mark.parametrize("value", ["..", "a/../b", "a\\..", ""])
def test_a_binding_cannot_climb_out_of_its_path(lab, value):
    run = call(lab, input={"id": value}, service="ledger", path="/orders/{id}/cancel")
    assert "could name another path" in refusal(lab, run)


def test_a_redirect_is_not_followed(lab):
    lab.ledger.answer("a", (307, {}, {"Location": "/elsewhere"}))
    run = call(lab, service="ledger", path="/a")
    assert lab.end(run)["error"]["message"].startswith("HTTP 307: a redirect is not followed")
    assert lab.ledger.effects(run) == ["a", "undo-a"]


def test_an_unlabelled_secret_looks_like_a_missing_one(lab):
    for key in (secret(lab, "x", None), secret(lab, "x", "false"), {"name": "absent", "key": "key"}):
        said = refusal(lab, call(lab, **authorized(key)))
        assert said == f"SecretUnusable: there is no Secret {key['name']} labelled {names.HTTP_SECRET}=true"


def test_a_secret_that_cannot_be_a_header_is_refused(lab):
    for value in (b"hunter2\r\nX-Admin: 1", b"hunter2\xff", b"\n"):
        key = secret(lab, value)
        said = refusal(lab, call(lab, **authorized(key)))
        why = "not one line of text" if value.strip() else "empty"
        assert said == f"SecretUnusable: key key of Secret {key['name']} is {why}"
    assert "has no key other" in refusal(lab, call(lab, **authorized(key | {"key": "other"})))


def test_a_secret_is_read_at_each_send_however_its_file_was_saved(lab):
    key = secret(lab, b"\xef\xbb\xbfBearer old\r\n")
    lab.ledger.answer("a", lambda one: (200 if one.headers["Authorization"] == "Bearer new" else 503, {}))
    run = call(lab, 1000, **authorized(key))
    assert eventually(lambda: lab.ledger.calls(run))[0].headers["Authorization"] == "Bearer old"
    lab.patch(SECRETS, key["name"], {"stringData": {"key": "Bearer new"}})
    assert lab.end(run)["phase"] == "COMPLETED"


def test_a_secret_that_a_service_echoes_is_in_no_status_event_or_log(lab):
    token = 'hunter2/"é+hunter3'
    http = authorized(secret(lab, f"Bearer {token}"))
    echoes = [
        (200, {"seen": [f"Bearer {token}"], token: 1}),
        (401, {"code": token, "message": f"bad token {token}"}),
        (401, {"message": f"see /login?token={quote(token, safe='')}"}),
        (401, {"message": json.dumps({"token": token})}),
        (500, f"<p>{token}</p>".encode(), {"Content-Type": "text/html"}),
        (500, json.dumps({"token": token}).encode()[:-1]),
        (500, b"x" * 299 + token.encode() + b"x" * 284),
    ]
    lab.ledger.answer("a", lambda one: echoes[one.input["n"]])
    runs = [call(lab, input={"n": n}, **http) for n in range(len(echoes))]
    for run in runs:
        assert "secret]" in json.dumps(lab.end(run))
        assert lab.ledger.calls(run, "a")[0].headers["Authorization"].encode("latin-1").decode() == f"Bearer {token}"

    head = b"HTTP/1.1 200 OK\r\n"
    for broken in (b"%s\r\n\r\n", head + b"Transfer-Encoding: chunked\r\n\r\n%s\r\n", head + b"Seen: %s\r\n"):
        with RawServer(HOST, methodcaller("sendall", broken % token.encode())) as server:
            runs.append(call(lab, **http | {"service": expose(lab, server.port)}))
            assert lab.until(runs[-1], unwinding=True)["error"]["message"].startswith("Unanswered: ")

    # Each undo waits for its request, and they do so side by side.
    assert all(map(lab.end, runs))
    undo = {"http": http | {"path": "/undo"}}
    lab.ledger.answer("undo", echoes[1])
    lab.ledger.answer("no", (400, {}))
    runs.append(lab.start(lab.saga(lab.http_step("b", compensation=undo), lab.http_step("no"))))
    assert lab.end(runs[-1])["phase"] == "FAILED"
    eventually(lambda: "[secret]" in json.dumps(lab.list(CORE_EVENTS)))
    assert "hunter" not in json.dumps([list(map(lab.get, runs)), lab.list(CORE_EVENTS), lab.operator.log.read_text()])
    lab.act(runs[-1], "abandon", note="a test")


def test_tls_trusts_an_intermediate_ca(lab, tmp_path):
    name = unique("secure")
    authority = Authority(tmp_path, f"{name}.{lab.namespace}.svc")
    with RawServer(HOST, lambda connection: connection.sendall(response(200)), authority.serving("named")) as server:
        expose(lab, server.port, name)
        run = call(lab, 3, service=name, port=80, tls={"ca": authority.text("intermediate.crt")})
        assert lab.end(run)["phase"] == "COMPLETED"


def test_tls_trusts_the_given_ca_for_the_services_own_name_only(lab, tmp_path):
    name = unique("secure")
    ca, cert, key = certificate(tmp_path, f"DNS:{name}.{lab.namespace}.svc")
    ca, other = ca.read_text(), certificate(tmp_path, "DNS:other")[0].read_text()
    as_saved = "\ufeff# Zürich\r\n" + (other + ca).replace("\n", "\r\n")
    with RawServer(HOST, lambda connection: connection.sendall(response(200)), serving(cert, key)) as server:
        expose(lab, server.port, name)
        for tls in ({"ca": ca}, {"ca_secret": secret(lab, ca)}, {"ca": as_saved}):
            assert lab.end(call(lab, 3, service=name, port=80, tls=tls))["phase"] == "COMPLETED"
        sent = len(server.requests)
        for service, tls, why in (
            (name, {}, "certificate verify failed"),
            (name, {"ca": other}, "certificate verify failed"),
            (expose(lab, server.port), {"ca": ca}, "Hostname mismatch"),
            (name, {"ca": "not PEM"}, "BadCertificate"),
            (name, {"ca_secret": secret(lab, "\n")}, "BadCertificate"),
            (name, {"ca_secret": secret(lab, ca, None)}, "SecretUnusable"),
        ):
            assert why in refusal(lab, call(lab, service=service, port=80, tls=tls))
        assert len(server.requests) == sent
