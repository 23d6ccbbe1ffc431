"""What a person may do. Only the API server knows, so it is asked."""

import asyncio
from dataclasses import dataclass

from saga_operator.api.values import Object
from saga_operator.kube.api import RUNS, ApiError, Kind
from saga_operator.kube.client import Client
from saga_operator.ui.errors import ForbiddenError, UnavailableError, explained

_GROUP = "authorization.k8s.io/v1"
_AT_ONCE = 16


@dataclass(frozen=True)
class Person:
    # As RBAC knows them, with any prefix. Runs and actions are recorded under this name.
    name: str
    groups: tuple[str, ...] = ()


@dataclass(frozen=True)
class Right:
    verb: str
    # None is every namespace.
    namespace: str | None
    name: str = ""
    kind: Kind = RUNS
    subresource: str = ""

    def __str__(self) -> str:
        what = "/".join(filter(None, (self.kind.plural, self.subresource))) + f" {self.name}" * bool(self.name)
        return f"{self.verb} {what} in {f'namespace {self.namespace}' if self.namespace else 'every namespace'}"

    @property
    def attributes(self) -> Object:
        group = self.kind.api_version.rpartition("/")[0]
        where = {"namespace": self.namespace or "", "name": self.name, "subresource": self.subresource}
        return {"verb": self.verb, "group": group, "resource": self.kind.plural} | where


class Rights:
    """An answer is kept for one request, or one update of an open page."""

    def __init__(self, client: Client, person: Person, *, own: bool) -> None:
        """`own`: the client's credentials are the person's."""
        self._client, self._person, self._own = client, person, own
        self._answers: dict[Right, bool] = {}
        self._slots = asyncio.Semaphore(_AT_ONCE)

    def forget(self) -> None:
        self._answers = {}

    async def allowed(self, *rights: Right) -> list[bool]:
        known = self._answers
        new = [right for right in dict.fromkeys(rights) if right not in known]
        known.update(zip(new, await asyncio.gather(*map(self._ask, new)), strict=True))
        return [known[right] for right in rights]

    async def may(self, *rights: Right) -> bool:
        return all(await self.allowed(*rights))

    async def require(self, *rights: Right) -> None:
        for right, allowed in zip(rights, await self.allowed(*rights), strict=True):
            if not allowed:
                raise ForbiddenError(f"{self._person.name} may not {right}")

    async def _ask(self, right: Right) -> bool:
        kind = "SelfSubjectAccessReview" if self._own else "SubjectAccessReview"
        who = {} if self._own else {"user": self._person.name, "groups": [*self._person.groups, "system:authenticated"]}
        body = {"apiVersion": _GROUP, "kind": kind, "spec": {"resourceAttributes": right.attributes} | who}
        try:
            async with self._slots:
                review = await self._client.call("POST", f"/apis/{_GROUP}/{kind.lower()}s", body)
        except ApiError as error:
            raise UnavailableError(f"your rights cannot be checked: {explained(error)}") from None
        return review.get("status", {}).get("allowed") is True
