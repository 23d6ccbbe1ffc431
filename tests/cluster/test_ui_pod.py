"""The UI as the chart's pod, from the image that `make test` loads."""

import http.client
import json
import ssl
from contextlib import closing, suppress

from saga_operator.kube.api import CONFIG_MAPS, SECRETS, SERVICES
from tests.support.chart import OPERATOR_IMAGE, as_list, render
from tests.support.lab import HOST, eventually, sh, unique
from tests.support.servers import RawServer, certificate, response, serving
from tests.support.ui_server import SESSION_KEY


def test_its_pod_serves_https_and_trusts_the_providers_own_ca(lab, tmp_path):
    name, (ca, cert, key) = unique("pod"), certificate(tmp_path, f"IP:{HOST}")

    def discovery(connection):
        said = {"issuer": issuer, "authorization_endpoint": f"{issuer}/authorize"}
        connection.sendall(response(200, json.dumps(said).encode()))

    def ask(where):
        trusting = ssl.create_default_context(cafile=ca)
        trusting.check_hostname = False
        with suppress(OSError), closing(http.client.HTTPSConnection(address, timeout=30, context=trusting)) as ui:
            ui.request("GET", where, headers={"Host": "saga.example", "Accept": "text/html"})
            return ui.getresponse()

    with RawServer(HOST, discovery, serving(cert, key)) as provider:
        issuer = f"https://{HOST}:{provider.port}"
        secrets = {"session-key": SESSION_KEY, "tls.crt": cert.read_text(), "tls.key": key.read_text()}
        ui = {"enabled": True, "url": "https://saga.example", "replicas": 1, "secretName": name}
        ui |= {"tls": {"secretName": name}, "oidc": {"issuer": issuer, "clientId": "saga", "caConfigMap": name}}
        values = {"image": OPERATOR_IMAGE, "namespaces": [lab.namespace], "ui": ui}
        objects = [
            SECRETS.new(lab.namespace, name) | {"stringData": secrets},
            CONFIG_MAPS.new(lab.namespace, name) | {"data": {"ca.crt": ca.read_text()}},
            *render("ui-rbac", "ui", release=name, namespace=lab.namespace, **values),
        ]
        try:
            sh("kubectl", "apply", "-f-", input=as_list(objects))
            address = lab.get(f"{name}-ui", SERVICES)["spec"]["clusterIP"]
            # The Service leads to it only once it has read the runs with its own account.
            answer = eventually(lambda: ask("/runs"), "the UI's Service", timeout=300)
            assert (answer.status, answer.headers["Location"].partition("?")[0]) == (303, f"{issuer}/authorize")
            assert [ask(where).status for where in ("/static/saga.css", "/auth/signed-out")] == [200, 401]
        finally:
            print(lab.kubectl("logs", f"deployment/{name}-ui", check=False).stdout)
            sh("kubectl", "delete", "--ignore-not-found", "--wait=false", "-f-", input=as_list(objects))
