"""Asks an OpenID Connect provider who someone is. Authlib speaks the protocol, and checks the ID token."""

import asyncio
import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

import requests
from authlib.common.errors import AuthlibBaseError
from authlib.integrations.base_client import BaseApp, FrameworkIntegration, OAuth2Mixin, OpenIDMixin
from authlib.integrations.requests_client import OAuth2Session

from saga_operator.api.values import clip
from saga_operator.ui.errors import ForbiddenError, ProviderAwayError, SignedOutError
from saga_operator.ui.rights import Person

log = logging.getLogger(__name__)

T = TypeVar("T")
_TIMEOUT = 10
# What `by` and `started_by` hold.
_LONGEST_NAME = 253


@dataclass(frozen=True)
class Naming:
    """The fields mean what the API server's --oidc- flags of the same names do."""

    issuer: str
    username_claim: str = "email"
    username_prefix: str = "oidc:"
    groups_claim: str = "groups"
    groups_prefix: str = "oidc:"

    def person(self, claims: Mapping[str, Any]) -> Person:
        name, groups = claims.get(self.username_claim), claims.get(self.groups_claim) or []
        if not (isinstance(name, str) and name):
            raise ForbiddenError(f"the provider's ID token has no claim {self.username_claim!r} to name you by")
        # Some providers let anyone type any address.
        if self.username_claim == "email" and claims.get("email_verified") is not True:
            raise ForbiddenError(f"the provider does not say that the e-mail address {clip(name, 100)} is verified")
        groups = [groups] if isinstance(groups, str) else groups
        if not (isinstance(groups, list) and all(isinstance(group, str) for group in groups)):
            raise ForbiddenError(f"the provider's claim {self.groups_claim!r} is not a list of names")
        person = Person(self._prefix + name, tuple(self.groups_prefix + group for group in groups if group))
        for one in (person.name, *person.groups):
            if one.startswith("system:"):
                raise ForbiddenError(f"{clip(one, 100)} is a name that only Kubernetes may give")
        if len(person.name) > _LONGEST_NAME or not person.name.isprintable():
            raise ForbiddenError(f"your name is over {_LONGEST_NAME} characters, or holds one that cannot be shown")
        return person

    @property
    def _prefix(self) -> str:
        if not self.username_prefix and self.username_claim != "email":
            return f"{self.issuer}#"
        return "" if self.username_prefix == "-" else self.username_prefix


@dataclass(frozen=True)
class Registration:
    """What the provider knows the UI by."""

    naming: Naming
    client_id: str
    client_secret: str | None = field(repr=False)
    scopes: tuple[str, ...] = ("email", "profile")
    # A file of the CAs that vouch for the provider. Default: the public ones.
    ca: str | None = None


class _App(OAuth2Mixin, OpenIDMixin, BaseApp):
    client_cls = OAuth2Session


class Provider:
    def __init__(self, registration: Registration, redirect_uri: str) -> None:
        self._naming, self._redirect_uri = registration.naming, redirect_uri
        options = {
            "scope": " ".join(dict.fromkeys(("openid", *registration.scopes))),
            "code_challenge_method": "S256",
            "default_timeout": _TIMEOUT,
        }
        self._app: Any = _App(
            FrameworkIntegration("saga"),
            client_id=registration.client_id,
            client_secret=registration.client_secret,
            server_metadata_url=f"{self._naming.issuer.rstrip('/')}/.well-known/openid-configuration",
            issuer=self._naming.issuer,
            client_kwargs=options | ({"verify": registration.ca} if registration.ca else {}),
        )

    async def begin(self) -> dict[str, str]:
        """The `url` to send the browser to; and the `state`, `nonce` and `code_verifier` to keep until it is back."""
        return await _asking(lambda: dict(self._app.create_authorization_url(self._redirect_uri)))

    async def finish(self, code: str, begun: Mapping[str, str]) -> Person:
        def claims() -> Any:
            token = self._app.fetch_access_token(self._redirect_uri, code=code, code_verifier=begun["code_verifier"])
            return self._app.parse_id_token(token, begun["nonce"])

        if not (found := await _asking(claims)):
            raise SignedOutError("the provider sent no ID token")
        return self._naming.person(found)


async def _asking(question: Callable[[], T]) -> T:
    try:
        return await asyncio.to_thread(question)
    except requests.RequestException as error:
        log.warning("the identity provider does not answer: %s", error)
        raise ProviderAwayError("the identity provider does not answer; the log of `saga ui` says more") from None
    except (AuthlibBaseError, ValueError) as error:
        log.warning("a sign-in failed: %r", str(error))
        raise SignedOutError(f"the sign-in failed: {clip(str(error), 300)}") from None
