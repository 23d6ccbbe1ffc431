"""The Services and Secrets that a namespace may have the operator use, for HTTP and for brokers."""

import asyncio
import ssl
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from functools import lru_cache

from cachetools import FIFOCache
from cryptography import x509

from saga_operator.api.bindings import SecretKey
from saga_operator.api.executors.http import ConnectionTls, Tls
from saga_operator.api.values import Object
from saga_operator.kube.api import SERVICES, Cluster
from saga_operator.runtime.store.secrets import SecretError, Secrets
from saga_operator.tls import present, trusting

_SERVICE_TTL = 5


class GuardError(Exception):
    """The command may not be sent. Unless `hopeless`, someone can still mend the cause."""

    def __init__(self, reason: str, message: str, *, hopeless: bool = False, counts: bool = True) -> None:
        super().__init__(message)
        self.reason = reason
        self.hopeless = hopeless
        # Whether it uses up one of the step's attempts.
        self.counts = counts


@lru_cache(maxsize=256)
def tls_context(ca: bytes | None, client: tuple[bytes, bytes] | None = None) -> ssl.SSLContext:
    """Open connections are shared only under the same one."""
    try:
        context = trusting(ca)
    except ValueError:
        raise GuardError("BadCertificate", "tls holds no PEM certificate") from None
    try:
        if client:
            present(context, *client)
    except ValueError as error:
        raise GuardError("BadCertificate", str(error)) from None
    return context


class Guards:
    def __init__(self, cluster: Cluster, secrets: Secrets, now: Callable[[], datetime]) -> None:
        self._cluster, self._secrets, self._now = cluster, secrets, now
        self._services: FIFOCache[tuple[str, str], tuple[float, Object]] = FIFOCache(1_000)

    async def certificate(self, namespace: str, tls: ConnectionTls | None) -> tuple[bytes, bytes] | None:
        if not (tls and tls.cert_secret and tls.key_secret):
            return None
        cert = await self.secret(namespace, tls.cert_secret)
        # A server hangs up on it only once the request has left, which would make the step uncertain.
        with suppress(ValueError):
            if (end := x509.load_pem_x509_certificate(cert).not_valid_after_utc) < self._now():
                raise GuardError("BadCertificate", f"the client certificate expired at {end:%Y-%m-%dT%H:%M:%SZ}")
        return cert, await self.secret(namespace, tls.key_secret)

    async def authority(self, namespace: str, tls: Tls | None) -> bytes | None:
        if tls and tls.ca_secret:
            return await self.secret(namespace, tls.ca_secret)
        return tls.ca.encode() if tls and tls.ca is not None else None

    async def cluster_ip(self, namespace: str, name: str, port: int) -> str:
        now = asyncio.get_running_loop().time()
        expiry, spec = self._services.get((namespace, name), (0, {}))
        if now >= expiry:
            service = await self._cluster.get(SERVICES, namespace, name)
            if service is None:
                raise GuardError("ServiceNotFound", f"there is no Service {name} in namespace {namespace}")
            spec = service["spec"]
            self._services[namespace, name] = now + _SERVICE_TTL, spec
        # An ExternalName or headless Service could point anywhere, and so could a port that the Service does not have.
        if spec.get("clusterIP", "None") in ("", "None"):
            raise GuardError("ServiceNotAllowed", f"Service {name} has no cluster IP", hopeless=True)
        if all(one["port"] != port for one in spec.get("ports", [])):
            raise GuardError("ServiceNotFound", f"Service {name} has no port {port}")
        return str(spec["clusterIP"])

    async def line(self, namespace: str, wanted: SecretKey | str) -> str:
        if isinstance(wanted, str):
            return wanted
        stored = await self.secret(namespace, wanted)
        # Bytes that are not UTF-8 become surrogates, which are not printable.
        text = stored.decode("utf-8-sig", errors="surrogateescape").strip()
        if not (text and text.isprintable()):
            why = "is not one line of text" if text else "is empty"
            raise GuardError("SecretUnusable", f"key {wanted.key} of Secret {wanted.name} {why}")
        return text

    async def secret(self, namespace: str, wanted: SecretKey) -> bytes:
        try:
            return await self._secrets.read(namespace, wanted)
        except SecretError as error:
            raise GuardError("SecretUnusable", str(error)) from None
