"""What a `publish` may say, and what it sends."""

from collections.abc import Iterator
from dataclasses import dataclass

from saga_operator.api import limits, values
from saga_operator.api.base import Model, seconds
from saga_operator.api.bindings import Binding
from saga_operator.api.commands import Direction, InProcess
from saga_operator.api.connections import ConnectionSpec
from saga_operator.api.executors.publish import Publish
from saga_operator.api.values import Object
from saga_operator.executors.attempts import Answered
from saga_operator.executors.publish.rules.connections import check_broker
from saga_operator.executors.rules import Meaning, Reading, Rules, StandIns, check_size
from saga_operator.executors.tasks import Payload, Task
from saga_operator.expressions import bindings
from saga_operator.expressions.problems import Where
from saga_operator.expressions.scope import Scope

# The broker will never keep it, but may have passed it on.
REFUSED = 1


@dataclass(frozen=True)
class PublishPayload(Payload):
    data: bytes
    key: str | None


class PublishRules(Rules[Publish]):
    attempts = {"forward": None, "verify": None, "undo": None}
    backoff = "1s"
    under_way = InProcess
    # A broker only confirms. A no comes as a reply.
    codes = (0, REFUSED)

    @staticmethod
    def inherit(own: Publish, defaults: Model | None, step: Publish | None) -> Publish:
        """Only within one partition does an undo stay behind its command."""
        return own.model_copy(update={"key": step.key}) if step and own.key is None else own

    def check(self, scope: Scope, direction: Direction, written: Publish, step: Task) -> None:
        scope, spec = scope.at("publish"), self.spec
        if direction == "verify":
            scope.refuse("a verify needs an answer, and a broker only confirms; ask with http or job")
        if seconds(spec.timeout) <= 0:
            scope.at("timeout").refuse("must be above zero")
        if spec.type and not spec.type.isprintable():
            scope.at("type").refuse("must be one line of text")
        done = step.publish if direction == "undo" else None
        if done and spec.type and (_where(spec), spec.type) == (_where(done), done.type):
            scope.at("type").refuse("is its step's, on the same topic, so the service would do the work again")

    @staticmethod
    def check_connection(spec: ConnectionSpec, scope: Scope, namespace: str) -> None:
        if spec.broker:
            check_broker(spec.broker, scope.at(spec.broker.kind))

    def advice(self, direction: Direction, step: Task) -> Iterator[tuple[Where, str]]:
        if direction != "undo":
            return
        if step.reply and not self.task.reply:
            yield (), "has no reply, so the step counts as undone as soon as the broker has the message"
        if step.publish and (_where(self.spec), self.spec.key) != (_where(step.publish), step.publish.key):
            yield ("publish",), "has another topic or key than its step, so it can reach the service before the command"

    def bindings(self) -> Iterator[tuple[Where, Binding]]:
        for name in ("key", "body"):
            if binding := getattr(self.spec, name):
                yield (name,), binding

    def takes_sensitive(self, where: Where) -> bool:
        return where[0] == "body"

    def misuse(self, *, commits: bool) -> tuple[Where, str] | None:
        if commits or self.task.reply:
            return None
        return ("publish",), "a reason step has only its answer to give, so it needs reply"

    def payload(self, given: Object, optional: set[str], context: Object) -> PublishPayload:
        spec = self.spec
        data = values.compact(bindings.resolve("publish.body", spec.body, context) if spec.body else given).encode()
        check_size(data, limits.LARGE)
        key = bindings.resolve("publish.key", spec.key, context) if spec.key else None
        if spec.key and not (key is None and spec.key.optional):
            key = values.as_text(bindings.as_scalar("publish.key", key))
        return PublishPayload(given, data, key)

    def judge(self, answer: Answered, direction: Direction, *, in_doubt: bool) -> Reading:
        if answer.code == REFUSED:
            return Reading(Meaning.UNCLEAR, answer.message, may_reject=False)
        return Reading(Meaning.SUCCESS, "confirmed by the broker")

    @property
    def connection(self) -> str:
        return self.spec.connection

    @property
    def lands_within(self) -> float:
        # A broker that was too slow to confirm still has the message in hand.
        return 2 * seconds(self.spec.timeout)

    @property
    def outline(self) -> list[str]:
        spec = self.spec
        return [f"{spec.type} to {spec.topic}" if spec.type else f"to {spec.topic}", f"through {spec.connection}"]

    def stand_in(self, stand_ins: StandIns, step: Task) -> Publish:
        spec = self.spec
        key, body = spec.key and stand_ins.binding(spec.key, scalar=True), spec.body and stand_ins.binding(spec.body)
        return spec.model_copy(update={"key": key, "body": body})


def _where(spec: Publish) -> tuple[str, str]:
    return spec.connection, spec.topic


RULES = PublishRules
