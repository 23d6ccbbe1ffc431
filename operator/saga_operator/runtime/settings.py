"""What an installation can set. Times are seconds."""

from dataclasses import dataclass, field

from saga_operator.engine.facts import Policy


@dataclass(frozen=True)
class Settings:
    policy: Policy = field(default_factory=Policy)
    # None of them means all.
    namespaces: tuple[str, ...] = ()
    allowed_urls: tuple[str, ...] = ()
    allowed_brokers: tuple[str, ...] = ()
    # Admission keeps `spec.test` from whoever lacks the verb.
    allow_tests: bool = False
    # The namespace and name of the Secret that holds the sealing keys.
    key_secret: tuple[str, str] = ("default", "saga-operator-keys")
    requests_per_service: int = 64
    workers: int = 32
    job_retention: float = 86400
    event_retention: float = 86400
    plan_retention: float = 3600
    # With an archive: how long a run that a `ttl` could delete stays, unless a trigger made it.
    archive_after: float | None = None
    sweep_interval: float = 120
    # One sweep in this many lists the settled runs too.
    whole_sweep: int = 30
    # Bytes of objects that are kept only because they were used lately.
    recent: int = 24_000_000

    @property
    def scopes(self) -> tuple[str | None, ...]:
        return self.namespaces or (None,)
