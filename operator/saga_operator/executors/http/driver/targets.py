"""Where an HTTP command may go, and with which secrets. The operator lends its place in the network, so little."""

import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field

from yarl import URL

from saga_operator.api.connections import ConnectionHeader
from saga_operator.api.executors.http import Header, Http
from saga_operator.executors.http.rules.wire import is_allowed, service_at, url_of
from saga_operator.runtime.store.guards import GuardError, Guards
from saga_operator.runtime.store.store import Store


@dataclass(frozen=True)
class Site:
    """What a path is added to."""

    namespace: str
    base: str
    service: str | None

    @classmethod
    def of(cls, namespace: str, http: Http) -> "Site":
        if http.url:
            return cls(namespace, http.url, None)
        scheme, port = ("https", 443) if http.tls else ("http", 80)
        return cls(namespace, f"{scheme}://{http.service}.{namespace}.svc:{http.port or port}", http.service)

    def url(self, path: str) -> URL:
        return url_of(self.base, path)


@dataclass(frozen=True)
class Route:
    # For a Service, this has its cluster IP.
    url: URL
    # The name that its certificate must have.
    host: str
    is_service: bool = False


@dataclass(frozen=True)
class Proxy:
    url: URL
    authorization: str | None = field(repr=False)


@dataclass(frozen=True)
class Credentials:
    tls: ssl.SSLContext
    headers: dict[str, str] = field(repr=False)
    # What has to be taken out of an answer.
    secrets: list[str] = field(repr=False)
    proxy: Proxy | None = None


class Targets(Guards):
    def __init__(self, store: Store) -> None:
        super().__init__(store.cluster, store.secrets, store.now)
        self._allowed = store.settings.allowed_urls

    async def route(self, site: Site, url: URL) -> Route:
        """`url` is at the site's origin."""
        if site.service is None:
            if not is_allowed(url, self._allowed):
                # Its query may be sensitive.
                message = f"{str(url).partition('?')[0]} is not among this installation's allowed URLs"
                raise GuardError("UrlNotAllowed", message, hopeless=True)
            return Route(url, url.raw_host or "")
        address = await self.cluster_ip(site.namespace, site.service, url.port or 0)
        origin = URL.build(scheme=url.scheme, host=address, port=url.port)
        return Route(URL(f"{origin}{url.raw_path_qs}", encoded=True), f"{site.service}.{site.namespace}.svc", True)

    async def route_to(self, namespace: str, text: str) -> Route:
        """For a URL that may be allowed, or else name a Service."""
        url = URL(text)
        service = None if is_allowed(url, self._allowed) else service_at(url, namespace)
        return await self.route(Site(namespace, text, service), url)

    async def headers(
        self, namespace: str, given: Mapping[str, Header | ConnectionHeader]
    ) -> tuple[dict[str, str], list[str]]:
        """Those that are fixed, and the secrets among their values."""
        secrets = {name: await self.line(namespace, one.secret) for name, one in given.items() if one.secret}
        literals = {name: one.value for name, one in given.items() if one.value is not None}
        return literals | secrets, list(secrets.values())
