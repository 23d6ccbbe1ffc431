"""Signing in to a broker, and which addresses may be dialled."""

import base64
import binascii
import json
import os
import socket
import socketserver
import ssl
import struct
import sys
import threading
from contextlib import suppress

import nkeys
import pytest

from saga_operator.kube.api import CONNECTIONS, PODS, SECRETS, SERVICES
from tests.support.brokers import REAL_KAFKA, Kafka, Nats
from tests.support.servers import certificate, serving
from tests.unit.brokers.harness import in_cluster, until

on_the_mock = pytest.mark.skipif(bool(REAL_KAFKA), reason="it needs a cluster whose addresses the test sets")


def service(cluster, name, port, address="127.0.0.1"):
    cluster.create(SERVICES, name, spec={"clusterIP": address, "ports": [{"port": port}]})


def port_of(server):
    return int(server.rpartition(":")[2])


@in_cluster
async def test_an_address_that_is_not_allowed_is_named_and_not_dialled(cluster, bus):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        port = listener.getsockname()[1]
        service(cluster, "headless", port, "None")
        cluster.create(PODS, "node", spec={"subdomain": "headless", "hostNetwork": True})
        cluster.start(bus)
        for server, reason, why in (
            (f"127.0.0.1:{port}", "AddressNotAllowed", "is not among this installation's brokers.allowedServers"),
            (f"headless:{port}", "ServiceNotAllowed", "has no cluster IP"),
            (f"absent.shop.svc:{port}", "ServiceNotFound", "no Service absent"),
            (f"node.headless.shop.svc:{port}", "AddressNotAllowed", "on the node's network"),
        ):
            assert why in await cluster.finding(cluster.connection(bus, servers=[server]), reason)
        with pytest.raises(BlockingIOError):
            listener.accept()


@on_the_mock
@in_cluster
async def test_the_brokers_that_a_kafka_cluster_names_pass_the_same_guard(cluster):
    with Kafka() as kafka:
        first, second = kafka.servers
        cluster.allowed.append(first)
        cluster.start()
        name = cluster.connection(kafka, kafka.topic(), servers=[first])
        assert f"names a broker at {second}" in await cluster.finding(name, "AddressNotAllowed")
        cluster.create(PODS, "kafka-1", spec={"subdomain": "brokers"})
        cluster.api.change(PODS, cluster.get(PODS, "kafka-1"), {"status": {"phase": "Running", "podIP": "127.0.0.1"}})
        kafka.call("broker_set_host_port", 2, "kafka-1.brokers.shop.svc", port_of(second))
        await cluster.finding(name)


@in_cluster
async def test_a_missing_client_is_named(cluster, bus, monkeypatch):
    monkeypatch.delitem(sys.modules, f"saga_operator.brokers.{bus.kind}", raising=False)
    monkeypatch.setitem(sys.modules, "aiokafka" if bus.kind == "kafka" else "nats", None)
    cluster.start(bus)
    assert f"install saga-operator[{bus.kind}]" in await cluster.finding(cluster.connection(bus), "ClientMissing")


@in_cluster
async def test_nats_over_tls_with_a_password_that_is_wrong_and_then_mended(cluster, tmp_path):
    ca, cert, key = certificate(tmp_path, "DNS:nats", "IP:127.0.0.1")
    users = '{user: admin, password: a}, {user: sagas, password: "right-one", permissions: {publish: {deny: [secret]}}}'
    config = f'tls {{cert_file: "{cert}", key_file: "{key}"}}\nauthorization {{users: [{users}]}}'
    with Nats(tmp_path, config, user="admin", password="a", tls=ssl.create_default_context(cafile=ca)) as nats:
        service(cluster, "nats", nats.port)
        cluster.start()
        place, password = {"servers": [f"nats://nats:{nats.port}"]}, cluster.secret("wrong-one")
        trusting = place | {"tls": {"ca": ca.read_text()}}
        assert "verify failed" in await cluster.finding(cluster.connection(nats, **place, tls={}), "BadCertificate")
        assert "give `auth`" in await cluster.finding(cluster.connection(nats, **trusting), "AuthenticationFailed")
        name = cluster.connection(nats, nats.topic(), **trusting, auth={"username": "sagas", "password": password})
        said = await cluster.finding(name, "AuthenticationFailed")
        assert said == f"nats:{nats.port} does not accept these credentials"
        secret = cluster.get(SECRETS, password["name"])
        cluster.api.change(SECRETS, secret, {"data": {"it": base64.b64encode(b"right-one").decode()}})
        await cluster.finding(name)

        denied = {"id": "a", "publish": {"connection": name, "topic": nats.topic("secret")}, "retry": {"attempts": 1}}
        status = await cluster.status(cluster.run(cluster.saga(denied | {"pivot": True})), phase="COMPENSATED")
        assert status["error"]["message"] == "NotAuthorized: this user may not publish to secret"

        cluster.api.change(SECRETS, secret, {"metadata": {"labels": None}})
        await cluster.finding(name, "SecretUnusable")
        assert "-one" not in json.dumps(cluster.api.list(CONNECTIONS))


def key_pair(prefix):
    raw = bytes([nkeys.PREFIX_BYTE_SEED | prefix >> 5, (prefix & 31) << 3]) + os.urandom(32)
    seed = base64.b32encode(raw + binascii.crc_hqx(raw, 0).to_bytes(2, "little")).rstrip(b"=")
    return nkeys.from_seed(bytearray(seed)), seed.decode()


def jwt(signer, subject, kind):
    def encoded(raw):
        return base64.urlsafe_b64encode(raw).rstrip(b"=")

    unlimited = dict.fromkeys(("subs", "data", "payload"), -1)
    more = {"account": {"limits": unlimited | {"conn": -1}}, "user": unlimited}.get(kind, {})
    claims = {"iss": signer.public_key.decode(), "sub": subject.public_key.decode(), "iat": 1}
    parts = {"typ": "JWT", "alg": "ed25519-nkey"}, claims | {"nats": {"type": kind, "version": 2} | more}
    signed = b".".join(encoded(json.dumps(part).encode()) for part in parts)
    return (signed + b"." + encoded(signer.sign(signed))).decode()


@pytest.mark.parametrize("field", ["token", "nkey", "credentials"])
@in_cluster
async def test_nats_takes_a_token_a_seed_or_a_credentials_file(cluster, tmp_path, field):
    (user, seed), (_, other) = key_pair(nkeys.PREFIX_BYTE_USER), key_pair(nkeys.PREFIX_BYTE_USER)
    operator, (account, _), (system, _) = (key_pair(nkeys.PREFIX_BYTE_OPERATOR)[0], *map(key_pair, [0, 0]))
    accounts = ", ".join(f'{one.public_key.decode()}: "{jwt(operator, one, "account")}"' for one in (account, system))
    config = {
        "token": f'authorization {{token: "{seed}"}}',
        "nkey": f"authorization {{users: [{{nkey: {user.public_key.decode()}}}]}}",
        "credentials": f'operator: "{jwt(operator, operator, "operator")}"\nresolver: MEMORY\n'
        f"system_account: {system.public_key.decode()}\nresolver_preload {{{accounts}}}",
    }[field]
    file = f"-----BEGIN NATS USER JWT-----\r\n{jwt(account, user, 'user')}\r\n\r\n-----BEGIN USER NKEY SEED-----\r\n%s"
    with Nats(tmp_path, config) as nats:
        cluster.start(nats)
        unusable = "AuthenticationFailed" if field == "token" else "SecretUnusable"
        for text, reason in ((seed, "Ready"), (other, "AuthenticationFailed"), ("junk", unusable)):
            secret = cluster.secret(file % text if field == "credentials" else text)
            assert text not in await cluster.finding(cluster.connection(nats, auth={field: secret}), reason)


class Doorman(socketserver.ThreadingTCPServer):
    """TLS and SASL PLAIN, which the mock lacks, in front of one of its brokers."""

    daemon_threads = True

    def __init__(self, broker, tls):
        super().__init__(("127.0.0.1", 0), None)
        self._broker, self._tls, self.port = ("127.0.0.1", port_of(broker)), tls, self.server_address[1]
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def finish_request(self, plain, _address):
        def frame(stream):
            return stream.read(struct.unpack(">i", stream.read(4))[0])

        with suppress(OSError, struct.error), socket.create_connection(self._broker) as far:
            near, signed_in = self._tls.wrap_socket(plain, server_side=True), False
            requests, answers = near.makefile("rb"), far.makefile("rb")
            while request := frame(requests):
                (api,), answer = struct.unpack(">h", request[:2]), request[4:8]
                if api == 17:
                    answer += struct.pack(">hih5s", 0 if request.endswith(b"PLAIN") else 33, 1, 5, b"PLAIN")
                elif api == 36:
                    signed_in = request.endswith(b"\0sagas\0right-one")
                    answer += struct.pack(">hhi", 0 if signed_in else 58, -1, 0)
                elif signed_in or api == 18:
                    far.sendall(struct.pack(">i", len(request)) + request)
                    answer = frame(answers)
                else:
                    return near.close()
                if api == 18:
                    (count,), more = struct.unpack(">i", answer[6:10]), struct.pack(">6h", 17, 1, 1, 36, 0, 0)
                    end = 10 + 6 * count
                    answer = answer[:6] + struct.pack(">i", count + 2) + answer[10:end] + more + answer[end:]
                near.sendall(struct.pack(">i", len(answer)) + answer)

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


@on_the_mock
@in_cluster
async def test_kafka_over_tls_with_sasl(cluster, tmp_path):
    ca, cert, key = certificate(tmp_path, "DNS:first", "DNS:second")
    with Kafka() as kafka:
        topic, tls = kafka.topic(), serving(cert, key)
        kafka.send(topic, kafka.event("Noted"))
        with Doorman(kafka.servers[0], tls) as first, Doorman(kafka.servers[1], tls) as second:
            kafka.hang_up()
            for node, (host, door) in enumerate({"first": first, "second": second, "third": first}.items(), 1):
                service(cluster, host, door.port)
                kafka.call("broker_set_host_port", node, host, door.port)
            cluster.wanting("Noted")
            cluster.start()

            def connection(password, mechanism="PLAIN", host="first"):
                auth = {"mechanism": mechanism, "username": "sagas", "password": cluster.secret(password)}
                given = {"servers": [f"{host}:{first.port}"], "tls": {"ca": ca.read_text()}, "auth": auth}
                return cluster.connection(kafka, {"topic": topic, "start": "earliest"}, **given)

            said = await cluster.finding(connection("wrong-one"), "AuthenticationFailed")
            assert said == f"first:{first.port} does not accept these credentials"
            said = await cluster.finding(connection("right-one", "SCRAM-SHA-512"), "AuthenticationFailed")
            assert said.endswith("does not offer SCRAM-SHA-512")
            assert "mismatch" in await cluster.finding(connection("right-one", host="third"), "BadCertificate")
            await cluster.finding(connection("right-one"))
            await until(cluster.events)
            await cluster.kill()
