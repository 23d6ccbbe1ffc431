"""A saga as its pages show it."""

from dataclasses import dataclass

from saga_operator.plan.catalog import Catalog, Verdict, identity
from saga_operator.plan.model import Plan
from saga_operator.sources import starting
from saga_operator.sources.definitions import StoredDefinition


@dataclass(frozen=True)
class Saga:
    namespace: str
    definition: StoredDefinition
    # Its namespace's.
    catalog: Catalog

    @property
    def versions(self) -> list[StoredDefinition]:
        """Highest first."""
        return [StoredDefinition(one) for one in self.catalog.all_versions(self.definition.name)]

    @property
    def verdict(self) -> Verdict:
        """It is compiled when first asked for, so a list should not ask."""
        return self.catalog.verdict(identity(self.definition.object))

    @property
    def plan(self) -> Plan | None:
        """None if it is not valid; `verdict.problems` says why."""
        return self.verdict.plan

    @property
    def why_not_startable(self) -> str | None:
        return starting.why_not_startable(self.definition)


def find(namespace: str, catalog: Catalog, name: str, version: str | None = None) -> Saga | None:
    """Without a version: the highest that is active, or else the highest."""
    versions = [StoredDefinition(one) for one in catalog.all_versions(name)]
    fitting = [one for one in versions if one.version == version] if version else versions
    return Saga(namespace, max(fitting, key=lambda one: one.active), catalog) if fitting else None
