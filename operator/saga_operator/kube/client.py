"""A real cluster."""

import builtins
import json
from collections import deque
from collections.abc import AsyncIterator

import aiohttp

from saga_operator.api.values import Object
from saga_operator.kube.accounts import Accounts
from saga_operator.kube.api import REVISIONS, Account, ApiError, Kind
from saga_operator.kube.connection import Connection
from saga_operator.kube.transport import METADATA_LIST, Transport, address

_PAGE, _PAGE_BYTES = 500, 4_000_000


def path(kind: Kind, namespace: str | None, name: str = "") -> str:
    return address(kind.api_version, kind.plural, namespace, name)


def _path_of(kind: Kind, obj: Object) -> str:
    return path(kind, obj["metadata"].get("namespace"), obj["metadata"]["name"])


class Client(Transport):
    """Implements `Cluster`."""

    def __init__(self, connection: Connection, *middlewares: aiohttp.ClientMiddlewareType, retries: int = 0) -> None:
        super().__init__(connection, *middlewares, retries=retries)
        self._accounts = Accounts(self, connection)

    async def account(self, namespace: str, name: str) -> Account:
        return await self._accounts.named(namespace, name)

    async def get(self, kind: Kind, namespace: str | None, name: str) -> Object | None:
        try:
            return await self.call("GET", path(kind, namespace, name))
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    async def list(
        self, kind: Kind, namespace: str | None, *, labels: str = "", fields: str = "", metadata_only: bool = False
    ) -> builtins.list[Object]:
        return [item async for items, _ in self.pages(kind, namespace, labels, fields, metadata_only) for item in items]

    async def each(
        self,
        kind: Kind,
        namespace: str | None,
        *,
        labels: str = "",
        fields: str = "",
        metadata_only: bool = False,
        cached: bool = False,
    ) -> AsyncIterator[Object]:
        async for items, _ in self.pages(kind, namespace, labels, fields, metadata_only, cached):
            while items:
                yield items.popleft()

    async def pages(
        self,
        kind: Kind,
        namespace: str | None,
        labels: str,
        fields: str,
        metadata_only: bool = False,
        cached: bool = False,
    ) -> AsyncIterator[tuple[deque[Object], str]]:
        """Each with the resourceVersion from which a watch continues the list.

        The API server limits a page by count alone, so one of too many bytes is dropped and asked for in parts.
        """
        query, limit = {"labelSelector": labels, "fieldSelector": fields}, _PAGE
        headers = {"Accept": METADATA_LIST} if metadata_only else None
        while True:
            data = bytearray()
            # The cache ignores a limit, so it is asked only for what fits one page.
            asked = query | ({"resourceVersion": "0"} if cached else {"limit": str(limit)})
            async with self.request("GET", path(kind, namespace), asked, headers=headers) as answer:
                while (limit == 1 or len(data) <= _PAGE_BYTES) and (chunk := await answer.content.readany()):
                    data += chunk
            if limit > 1 and len(data) > _PAGE_BYTES:
                limit, cached = limit if cached else max(1, limit // 8), False
                continue
            page = self.parse(bytes(data))
            items = deque(page.pop("items") or ())
            for item in items:
                item["metadata"].pop("managedFields", None)
                item |= {"apiVersion": kind.api_version, "kind": kind.name}
            limit = max(1, min(_PAGE, 4 * limit, len(items) * _PAGE_BYTES // (2 * len(data)) if items else _PAGE))
            del data
            yield items, page["metadata"].get("resourceVersion", "")
            query["continue"] = page["metadata"].get("continue")
            if not query["continue"]:
                return

    async def version(self, kind: Kind, namespace: str) -> int:
        # No object has this name, and looking one name up costs the same however many there are.
        nothing = await self.call("GET", path(kind, namespace), fieldSelector="metadata.name=-")
        return int(nothing["metadata"]["resourceVersion"])

    async def create(self, kind: Kind, body: Object, *, dry_run: bool = False) -> Object:
        where, query = path(kind, body["metadata"].get("namespace")), {"dryRun": "All" * dry_run}
        if kind is not REVISIONS:
            return await self.call("POST", where, body, None, **query)
        # Its `data` is stored as it is spelt, and the library spells JSON with spaces, which any later patch would
        # drop and so be refused. What comes as YAML is stored in the API server's own spelling.
        as_yaml = {"Content-Type": "application/yaml"}
        async with self.request("POST", where, query, json.dumps(body), as_yaml) as response:
            return self.parse(await response.read())

    async def replace(self, kind: Kind, body: Object) -> Object:
        return await self.call("PUT", _path_of(kind, body), body)

    async def put_status(self, kind: Kind, current: Object, status: Object) -> Object:
        # A PUT, because a merge patch would drop the nulls in outputs.
        # Metadata left out of it would stay, but whoever applied it would lose it from their managedFields.
        meta = {key: value for key, value in current["metadata"].items() if key != "managedFields"}
        body = {"apiVersion": kind.api_version, "kind": kind.name, "metadata": meta}
        return await self.call("PUT", _path_of(kind, current) + "/status", body | {"status": status})

    async def patch(self, kind: Kind, current: Object, changes: Object) -> Object:
        meta = changes.get("metadata", {}) | {"resourceVersion": current["metadata"]["resourceVersion"]}
        return await self.call("PATCH", _path_of(kind, current), changes | {"metadata": meta})

    async def delete(self, kind: Kind, current: Object, *, unchanged: bool = False) -> None:
        same = {key: current["metadata"][key] for key in (("uid", "resourceVersion") if unchanged else ("uid",))}
        try:
            await self.raw(
                "DELETE", _path_of(kind, current), {"propagationPolicy": "Background", "preconditions": same}
            )
        except ApiError as error:
            if error.status != 404 and (unchanged or not error.conflict):
                raise

    async def log(self, namespace: str, pod: str, container: str, *, lines: int | None = None) -> bytes:
        where = f"/api/v1/namespaces/{namespace}/pods/{pod}/log"
        return await self.raw("GET", where, container=container, tailLines=str(lines or ""))
