"""What a Kubernetes call may say, what it sends, and what its answer means."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum

from saga_operator.api import limits, values
from saga_operator.api.base import Model, either
from saga_operator.api.bindings import Binding
from saga_operator.api.codes import Code
from saga_operator.api.commands import Direction, InProcess
from saga_operator.api.executors.kubernetes import Kubernetes
from saga_operator.api.values import Keys, Object
from saga_operator.executors.attempts import Answered
from saga_operator.executors.kubernetes.rules import kinds, manifests, rehearsing
from saga_operator.executors.rules import Faults, Meaning, Reading, Rules, StandIns, check_size
from saga_operator.executors.tasks import Payload, Task
from saga_operator.expressions import bindings, cel, templates
from saga_operator.expressions.problems import Where
from saga_operator.expressions.scope import Scope

VERBS = ("apply", "create", "patch", "delete", "get")
# A write begins within this many seconds of a live read that shows its attempt to be the run's.
CONFIRMED_FOR = 5
_SENSITIVE = (("data",), ("metadata", "annotations"))


class Answer(IntEnum):
    DONE = 0
    # This attempt has changed nothing but what it has noted.
    REFUSED = 1
    # Waiting or trying again cannot help.
    FAILED = 2
    # These two are an undo's, which has left what others have changed.
    CONFLICT = 3
    KEPT = 4


@dataclass(frozen=True)
class KubernetesPayload(Payload):
    objects: list[Object]
    # What `until` reads, but for `object`.
    context: Object


def verb_of(spec: Kubernetes) -> str | None:
    """None for a step's own undo, and for its stop."""
    return next((verb for verb in VERBS if getattr(spec, verb)), None)


def waits(spec: Kubernetes) -> bool:
    return (bool(spec.until) or not spec.get) if spec.wait is None else spec.wait


class KubernetesRules(Rules[Kubernetes]):
    attempts = {"forward": None, "verify": 3, "undo": None}
    backoff = "1s"
    under_way = InProcess
    codes = tuple(Answer)

    @property
    def _objects(self) -> list[tuple[Where, Object]]:
        verb = verb_of(self.spec)
        return [((verb, index), one) for index, one in enumerate(getattr(self.spec, verb))] if verb else []

    @staticmethod
    def inherit(own: Kubernetes, defaults: Model | None, step: Kubernetes | None) -> Kubernetes:
        account = {"service_account": step.service_account} if step else {}
        above = (defaults.model_dump() if defaults else {}) | account
        return own.model_copy(update={name: value for name, value in above.items() if getattr(own, name) is None})

    def check(self, scope: Scope, direction: Direction, written: Kubernetes, step: Task) -> None:
        spec, verb, scope = self.spec, verb_of(self.spec), scope.at("kubernetes")
        if verb is None or sum(bool(getattr(spec, one)) for one in VERBS) > 1:
            scope.refuse(f"give one of {either(*VERBS)}")
            return
        if spec.service_account is None:
            elsewhere = "" if scope.in_catalog else ", here or in defaults.kubernetes"
            scope.at("service_account").refuse(f"is required{elsewhere}: a step never acts as the operator")
        for where, manifest in self._objects:
            manifests.check(verb, manifest, scope.at(*where))
            scope.at(*where).template(manifest)
        if spec.until:
            scope.at("until", "cel").seeing("object").cel(spec.until.cel)
        if spec.until and (spec.wait is False or spec.delete):
            scope.at("until").refuse("does not go with delete, or with wait: false")
        if direction == "undo" and spec.get:
            scope.at("get").refuse("changes nothing, so it undoes nothing")
        if direction == "verify" and (not spec.get or self.sensitive):
            scope.at(verb).refuse("a verify can only get, and no Secret")
        if direction == "verify" and step.kubernetes:
            scope.refuse("a Kubernetes step looks at its objects itself, and needs no verify")

    def misuse(self, *, commits: bool) -> tuple[Where, str] | None:
        verb = verb_of(self.spec)
        if verb is None or commits != (verb == "get"):
            return None
        why = "changes nothing, so its step is of kind: reason" if commits else "has effects, so it is no reason step"
        return ("kubernetes", verb), why

    def own_undo(self) -> Kubernetes | str:
        verb = verb_of(self.spec) or ""
        for _, manifest in self._objects:
            if why := kinds.has_no_undo(verb, manifest):
                return why
        return self._without_objects

    def own_stop(self) -> tuple[Kubernetes, float] | None:
        started = [one for one in self.spec.apply or self.spec.create or () if kinds.of(one) in kinds.RUNNING]
        return (self._without_objects, max(map(kinds.grace, started))) if started else None

    @property
    def _without_objects(self) -> Kubernetes:
        return self.spec.model_copy(update=dict.fromkeys((*VERBS, "until")))

    def expressions(self) -> Iterator[tuple[Where, Binding]]:
        for where, manifest in self._objects:
            for spot in templates.spots(manifest):
                # A key shows in the names of fields, so it is placed where nothing sensitive may go.
                yield where if spot.is_key else (*where, *spot.where), Binding(template=spot.text)
        if self.spec.until:
            yield ("until", "cel"), Binding(cel=self.spec.until.cel)

    def takes_sensitive(self, where: Where) -> bool:
        manifest, inner = dict(self._objects).get(where[:2], {}), where[2:]
        fits = inner[:1] in (("data",), ("stringData",)) or inner[:2] == ("metadata", "annotations")
        return kinds.of(manifest) == kinds.SECRET and fits

    @property
    def sensitive(self) -> list[Keys]:
        secrets = [index for index, one in enumerate(self.spec.get or ()) if kinds.of(one) == kinds.SECRET]
        return [("objects", index, *part) for index in secrets for part in _SENSITIVE]

    @property
    def needs_happened(self) -> str:
        return 'with get, since the object may have been there before: write {cel: "true"} if its being there says yes'

    def payload(self, given: Object, optional: set[str], context: Object) -> KubernetesPayload:
        evaluate = bindings.evaluator(context)
        objects = [manifests.render(f"kubernetes.{at[0]}[{at[1]}]", one, evaluate) for at, one in self._objects]
        check_size(values.compact(objects).encode(), limits.RUN)
        read = cel.references(self.spec.until.cel) if self.spec.until else ()
        bindings.refuse_masked("kubernetes.until", read, context)
        return KubernetesPayload(given, objects, {keys[0]: context[keys[0]] for keys in read if keys[0] != "object"})

    def judge(self, answer: Answered, direction: Direction, *, in_doubt: bool) -> Reading:
        why = answer.message
        match answer.code:
            case Answer.DONE | Answer.KEPT:
                return Reading(Meaning.SUCCESS, "", kept=why if answer.code == Answer.KEPT else None)
            case Answer.REFUSED:
                return Reading(Meaning.REJECTION, why, may_reject=False)
        code = Code.UNDO_CONFLICT if answer.code == Answer.CONFLICT else None
        return Reading(Meaning.UNCLEAR, why, may_reject=False, code=code)

    @property
    def notes_first(self) -> bool:
        return verb_of(self.spec) not in ("get", None)

    @property
    def lands_within(self) -> float:
        return CONFIRMED_FOR + limits.REQUEST

    @property
    def outline(self) -> list[str]:
        return [f"{where[0]} {one['kind']} {one['metadata']['name']}" for where, one in self._objects]

    def stand_in(self, stand_ins: StandIns, step: Task) -> Kubernetes:
        objects = [rehearsing.stand_in(manifest, stand_ins) for _, manifest in self._objects]
        return self.spec.model_copy(update={verb: objects}) if (verb := verb_of(self.spec)) else self.spec

    @property
    def faults(self) -> Faults:
        spec, objects = self.spec, [manifest for _, manifest in self._objects]
        made = spec.apply or spec.create or []
        kind = None if spec.undo_deletes_data else rehearsing.holding_data(made)
        assumed = f"taken to create its {kind}, which the undo of a completed run leaves; see undo_deletes_data"
        return Faults(
            silence=("is not gone in time" if spec.delete else "is not ready in time") if waits(spec) else "times out",
            part_way=len(objects) > 1 and not spec.get,
            conflict=Answer.KEPT if spec.on_conflict == "keep" else Answer.CONFLICT,
            once_complete=("create" if spec.create else "apply", assumed) if kind else None,
            holds=rehearsing.holders(made),
            within=rehearsing.held_by(objects),
        )


RULES = KubernetesRules
