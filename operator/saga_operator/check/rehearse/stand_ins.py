"""Expressions that can be worked out without the data that only a real run has.

One is kept if all that it reads is known. Any other gets a stand-in, which fails only where the original is sure to.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

from saga_operator.api import names
from saga_operator.api.bindings import Binding
from saga_operator.api.codes import SagaError
from saga_operator.api.values import Json, Keys, Object, compact
from saga_operator.executors.rules import AnyBinding
from saga_operator.expressions import cel, templates
from saga_operator.expressions.bindings import reads, reads_own_output
from saga_operator.plan.reads import test

TEXT = "stand-in"


def _guard(text: str) -> str:
    return f"step.output.data != null ? dyn({compact(text)}) : dyn("


def _needing(step: str | None, text: str | list[str]) -> str:
    """Gives `text`, but fails if that step has no output."""
    return f"[steps[{compact(step)}], {compact(text)}][1]" if step else compact(text)


def _filled(context: Object, read: Iterable[Keys], text: str) -> Object:
    """`context`, with `text` at the end of each path that it lacks."""
    for *way, last in sorted(read, key=len, reverse=True):
        node: Json = context
        for key in way:
            node = node.setdefault(key, {}) if isinstance(node, dict) else None
        if isinstance(node, dict):
            node.setdefault(last, text)
    return context


def _marked(expression: str) -> str:
    return f"{templates.MARK} {expression} ]]"


class StandIns:
    def __init__(self, real: set[Keys]) -> None:
        # The beginnings of the paths that lead to real data, and the parts of that data that are not real.
        self.real, self.made_up = real, set[Keys]()
        # The step whose compensation or verify is being staged.
        self.undoing: str | None = None
        # The steps that may have no output when the one that is being staged runs.
        self.maybe_absent = set[str]()

    def known(self, keys: Keys) -> bool:
        is_real = any(keys[:length] in self.real for length in range(1, len(keys) + 1))
        return is_real and not any(keys[: len(other)] == other[: len(keys)] for other in self.made_up)

    def evaluable(self, *bindings: Binding) -> bool:
        return all(self.known(keys) for binding in bindings for keys in reads(binding))

    def learn(self, place: Keys, but_for: Iterable[Keys]) -> None:
        self.real.add(place)
        self.made_up.update((*place, *keys) for keys in but_for)

    def forget(self, *roots: str) -> None:
        self.real = {keys for keys in self.real if keys[0] not in roots}
        self.made_up = {keys for keys in self.made_up if keys[0] not in roots}

    @contextmanager
    def scope(self) -> Iterator[None]:
        """What is learnt within is forgotten after."""
        before = set(self.real), set(self.made_up), self.undoing
        yield
        self.real, self.made_up, self.undoing = before

    def bindings(self, bindings: Mapping[str, AnyBinding]) -> dict[str, AnyBinding]:
        return {name: self.binding(binding) for name, binding in bindings.items()}

    def stored(self, bindings: Mapping[str, AnyBinding]) -> dict[str, AnyBinding]:
        """For those that become an output, where a whole step in each would nest ever deeper."""
        made = self.bindings(bindings)
        for name, binding in bindings.items():
            if self.text_for(binding):
                made[name] = type(binding)(cel=_needing(None if binding.optional else str(reads(binding)[0][1]), TEXT))
        return made

    def listed(self, binding: Binding, items: list[str]) -> Binding:
        """Gives `items`, but fails where the original would for want of a step's output."""
        if binding.cel:
            step = _needs_step(binding.cel)
        else:
            keys = reads(binding)[0] if binding.from_ and not binding.optional and binding.default is None else ()
            step = str(keys[1]) if keys[:1] == ("steps",) and keys[1:] else None
        return Binding(cel=_needing(step if step in self.maybe_absent else None, items))

    def binding(self, binding: AnyBinding, text: str = TEXT, *, scalar: bool = False) -> AnyBinding:
        if self.evaluable(binding):
            return binding
        if scalar and isinstance(binding.template, str):
            rest = "".join(_marked(self._expression(one)) for one in templates.expressions(binding.template))
            return binding.model_copy(update={"template": text + rest})
        if binding.template is not None:
            return binding.model_copy(update={"template": self.template(binding.template)})
        if binding.cel and (computed := self._computed(binding.cel, text)) != compact(text):
            return binding.model_copy(update={"cel": computed})
        match reads(binding):
            case [keys] if binding.from_ and self._is_own_output(keys):
                return binding.model_copy(update={"from_": None, "cel": f"{_guard(text)}null)"})
            case [("steps", str(step), *_)] if binding.from_ and not scalar:
                # Still finds nothing if that step was skipped, or has not run yet.
                return binding.model_copy(update={"from_": f"$.steps['{step}']", "default": text})
        return binding.model_copy(update={"from_": None, "cel": None, "secret": None, "value": text})

    def text_for(self, binding: Binding) -> str | None:
        whole_step = binding.from_ is not None and self.binding(binding).from_ not in (None, binding.from_)
        return TEXT if whole_step else None

    def template(self, template: Json) -> Json:
        if isinstance(template, list):
            return list(map(self.template, template))
        if isinstance(template, dict):
            return {self.template(key): self.template(member) for key, member in template.items()}
        if not templates.is_templated(template) or self.evaluable(Binding(template=template)):
            return template
        texts, expressions = templates.parse(template)
        marked = (_marked(self._expression(one)) for one in expressions)
        return "".join(text + next(marked, "") for text in texts)

    def _expression(self, expression: str) -> str:
        """Each gets a text of its own, since two keys may not be alike, and one that is fit for a name."""
        if self.evaluable(test(expression)):
            return expression
        return self._computed(expression, f"x{names.digest(expression)[:5]}")

    def _computed(self, expression: str, text: str) -> str:
        read = cel.references(expression)
        if any(map(self._is_own_output, read)):
            # After an uncertain step its output is known to be null, and the expression must cope with that.
            return f"{_guard(text)}{self._without_output(expression, text)})"
        doubtful = any(keys[0] == "steps" and self.maybe_absent.intersection(keys[1:2]) for keys in read)
        return _needing(_needs_step(expression) if doubtful else None, text)

    def _is_own_output(self, keys: Keys) -> bool:
        return self.undoing is not None and reads_own_output(keys, self.undoing)

    def _without_output(self, expression: str, text: str) -> str:
        """What it gives when the step has left no output. It copes if it fails only for want of samples."""
        own = {"output": {"data": None}}
        context = _filled({"step": dict(own), "steps": {self.undoing: own}}, cel.references(expression), text)
        try:
            value = cel.evaluate(expression, context)
        except SagaError as failure:
            return "null" if "null" in failure.message.rpartition("`")[2] else compact(text)
        return "null" if value is None else compact(text)


def _needs_step(expression: str) -> str | None:
    """The step without whose output it is sure to fail. One that reads other data too may not come to that."""
    match list({keys[:2] for keys in cel.references(expression)}):
        case [("steps", str(step))]:
            try:
                cel.evaluate(expression, {"steps": {}})
            except SagaError:
                return step
    return None
