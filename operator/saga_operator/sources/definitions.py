"""A definition as it was written, whether or not it is valid: enough to choose one, and to start a run of it."""

from collections.abc import AsyncIterator
from dataclasses import dataclass

from saga_operator.api import names
from saga_operator.api.values import Json, Object
from saga_operator.kube.api import SAGAS, STEPS, Cluster, Kind


@dataclass(frozen=True)
class StoredDefinition:
    object: Object

    @classmethod
    def from_manifest(cls, manifest: Json) -> "StoredDefinition | None":
        """None for another kind. Raises ValueError for one that the API server would not have stored."""
        match manifest:
            case {"apiVersion": names.API_VERSION, "kind": SAGAS.name | STEPS.name}:
                pass
            case _:
                return None
        match manifest:
            case {"metadata": {"name": str()}, "spec": {"version": str()} as spec}:
                if isinstance(spec.get("name", ""), str):
                    return cls(manifest)
        raise ValueError("metadata.name, spec.version and any spec.name must be strings")

    @property
    def is_saga(self) -> bool:
        return bool(self.object["kind"] == SAGAS.name)

    @property
    def object_name(self) -> str:
        return str(self.object["metadata"]["name"])

    @property
    def spec(self) -> Object:
        spec: Object = self.object["spec"]
        return spec

    @property
    def name(self) -> str:
        return self.spec.get("name") or self.object_name

    @property
    def version(self) -> str:
        return str(self.spec["version"])

    @property
    def active(self) -> bool:
        return bool(self.spec.get("active", True))

    @property
    def child_only(self) -> bool:
        return bool(self.spec.get("child_only"))

    @property
    def input_schema(self) -> Object | None:
        return self.spec.get("input_schema")

    @property
    def spawned_sagas(self) -> set[str]:
        found, steps = set(), self.spec.get("steps")
        for step in steps if isinstance(steps, list) else []:
            match step:
                case {"spawn": {"saga_name": str(child)}}:
                    found.add(child)
        return found

    @property
    def why_not_ready(self) -> str | None:
        for condition in self.object.get("status", {}).get("conditions", []):
            if condition["type"] == "Ready" and condition["status"] == "False":
                return str(condition.get("message") or condition["reason"])
        return None


async def in_cluster(cluster: Cluster, namespace: str, *kinds: Kind) -> AsyncIterator[StoredDefinition]:
    for kind in kinds:
        async for found in cluster.each(kind, namespace):
            yield StoredDefinition(found)
