"""The operator does no work against CRDs that would silently drop part of what it stores."""

import asyncio
from collections.abc import Iterator

from saga_operator.api import crds, names
from saga_operator.api.values import Object
from saga_operator.kube.api import ApiError
from saga_operator.kube.backoff import Backoff
from saga_operator.kube.client import Client
from saga_operator.telemetry.health import Health

# Unlike the CRDs themselves, this is open to every account.
_DOCUMENT = f"/openapi/v3/apis/{names.API_VERSION}"
_PART = "CRD check"
_SHOWN = 3


async def wait_for_crds(client: Client, health: Health) -> None:
    health.expect(_PART)
    for pause in Backoff():
        try:
            problem = misfit(await _schemas(client))
        except ApiError as error:
            health.fail(_PART, f"cannot read the API's schemas: {error}", restart_may_help=error.status != 403)
        else:
            if problem is None:
                break
            health.fail(_PART, problem, restart_may_help=False)
        await asyncio.sleep(pause)
    health.ok(_PART)


async def _schemas(client: Client) -> Object:
    try:
        return await client.call("GET", _DOCUMENT)
    except ApiError as error:
        if error.status == 404:
            return {}
        raise


def misfit(document: Object) -> str | None:
    """Why the CRDs in this OpenAPI document will not do. Newer ones will."""
    served = {
        kind["kind"]: schema
        for schema in document.get("components", {}).get("schemas", {}).values()
        for kind in schema.get("x-kubernetes-group-version-kind", ())
        if kind["group"] == names.GROUP
    }
    advice = "apply this release's CRDs (the chart or crds/)"
    if absent := [resource.kind for resource in crds.RESOURCES if resource.kind not in served]:
        return f"the cluster has no CRD for {', '.join(absent)} in {names.API_VERSION}; {advice}"
    lacking = [
        field
        for resource in crds.RESOURCES
        for field in _lacking(
            crds.crd(resource)["spec"]["versions"][0]["schema"]["openAPIV3Schema"], served[resource.kind], resource.kind
        )
    ]
    if not lacking:
        return None
    more = f" and {len(lacking) - _SHOWN} more" if len(lacking) > _SHOWN else ""
    return f"the CRDs are older than this operator: they lack {', '.join(lacking[:_SHOWN])}{more}; {advice}"


def _lacking(needed: Object, served: Object | None, where: str) -> Iterator[str]:
    if not isinstance(served, dict):
        yield where
        return
    if needed.get(crds.PRESERVE) and not served.get(crds.PRESERVE):
        yield f"{where}.*"
    if "enum" in served:
        yield from (f"{where}={value}" for value in needed.get("enum", ()) if value not in served["enum"])
    for name, field in needed.get("properties", {}).items():
        yield from _lacking(field, served.get("properties", {}).get(name), f"{where}.{name}")
    for key in ("items", "additionalProperties"):
        if key in needed:
            yield from _lacking(needed[key], served.get(key), f"{where}[]")
