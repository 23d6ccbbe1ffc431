"""Asks something of a run with a SagaAction, and hears the operator's answer."""

import asyncio
from contextlib import aclosing
from dataclasses import asdict, dataclass
from enum import StrEnum
from typing import TYPE_CHECKING

from saga_operator.api import names
from saga_operator.api.values import Object
from saga_operator.kube.api import ACTIONS, RUNS, owner_reference, selector
from saga_operator.kube.client import Client
from saga_operator.kube.follow import follow
from saga_operator.sources.live_copy import LiveCopy
from saga_operator.view.source import SourceError
from saga_operator.view.summary import ListedRun

if TYPE_CHECKING:
    from saga_operator.api.actions import Verb

_REVIEW = "/apis/authentication.k8s.io/v1/selfsubjectreviews"


async def caller(client: Client) -> str:
    """The user name that the API server knows this client by."""
    review = await client.call("POST", _REVIEW, {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"})
    return str(review["status"]["userInfo"]["username"])


@dataclass(frozen=True)
class Request:
    """The fields of a SagaAction that a person chooses."""

    action: "Verb"
    note: str | None = None
    step: str | None = None
    output: Object | None = None
    saga_version: str | None = None


class Answer(StrEnum):
    APPLIED = "Applied"
    REFUSED = "Refused"
    UNKNOWN = "Unknown"


@dataclass(frozen=True)
class StoredAction:
    object: Object

    @property
    def name(self) -> str:
        return str(self.object["metadata"]["name"])

    @property
    def uid(self) -> str:
        return str(self.object["metadata"]["uid"])

    @property
    def answer(self) -> Answer | None:
        phase = self.object.get("status", {}).get("phase")
        if phase in (None, "Applying"):
            return None
        return Answer(phase) if phase in list(Answer) else Answer.UNKNOWN

    @property
    def why(self) -> str | None:
        message: str | None = self.object.get("status", {}).get("message")
        return message


@dataclass(frozen=True)
class Actions:
    client: Client
    namespace: str
    # The policies let only the web UI name anyone but itself.
    user: str

    @classmethod
    async def as_caller(cls, client: Client, namespace: str) -> "Actions":
        return cls(client, namespace, await caller(client))

    async def send(self, run: ListedRun, request: Request, batch: str | None = None) -> StoredAction:
        """The action is good only for this very run, at its present stop."""
        meta: Object = {"namespace": self.namespace, "generateName": f"{names.slug(run.name, 48)}-{request.action}-"}
        if batch:
            meta["labels"] = {names.BATCH: batch}
        # What a run owns while it is being deleted can be collected before it is answered.
        if not run.deleting:
            meta["ownerReferences"] = [owner_reference(RUNS, run.name, run.uid)]
        spec = {key: value for key, value in asdict(request).items() if value is not None}
        spec |= {"run": run.name, "run_uid": run.uid, "stop": run.stop, "by": self.user}
        body = {"apiVersion": ACTIONS.api_version, "kind": ACTIONS.name, "metadata": meta, "spec": spec}
        return StoredAction(await self.client.create(ACTIONS, body))

    async def answered(self, sent: StoredAction) -> StoredAction:
        fields = selector(metadata__name=sent.name)
        async with aclosing(follow(self.client, ACTIONS, self.namespace, lambda _: None, fields=fields)) as changes:
            async for found in changes:
                if sent.uid not in found:
                    break
                if (action := StoredAction(found[sent.uid])).answer:
                    return action
        raise SourceError(f"SagaAction {sent.name} was deleted before its answer was seen; look at the run")

    def watch(self, batch: str, changed: asyncio.Event) -> LiveCopy:
        copy = LiveCopy(self.client, ACTIONS, self.namespace, changed)
        copy.select(labels=f"{names.BATCH}={batch}")
        return copy
