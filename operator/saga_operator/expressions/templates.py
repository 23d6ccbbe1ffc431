"""Templates: JSON with `$[[ CEL ]]` in its strings and keys. A value that is put in is never read again."""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import NamedTuple

from saga_operator.api import limits, values
from saga_operator.api.codes import Code, SagaError
from saga_operator.api.values import Json, Keys
from saga_operator.expressions.schemas import dotted

MARK = "$[["
# CEL's strings, in which a bracket is no bracket; and its brackets.
_TOKEN = re.compile(r"""(?<!\w)[bB]?[rR](\"""|'''|"|').*?\1|(\"""|'''|"|')(?:\\.|[^\\])*?\2|[\[\]]""", re.DOTALL)

# Given the place's name and the expression.
Evaluate = Callable[[str, str], Json]


class TemplateError(ValueError):
    pass


class Parsed(NamedTuple):
    # One more than there are expressions, which stand between them.
    texts: tuple[str, ...]
    expressions: tuple[str, ...]


class Spot(NamedTuple):
    where: Keys
    text: str
    is_key: bool = False


@lru_cache(maxsize=1024)
def parse(text: str) -> Parsed:
    texts, expressions, at = [], [], 0
    while (start := text.find(MARK, at)) >= 0:
        end = _end(text, start + len(MARK))
        texts.append(text[at:start])
        expressions.append(text[start + len(MARK) : end].strip())
        at = end + 2
    return Parsed((*texts, text[at:]), tuple(expressions))


def _end(text: str, start: int) -> int:
    depth = 0
    for token in _TOKEN.finditer(text, start, start + limits.EXPRESSION + 2):
        if token[0] == "]" and not depth and text.startswith("]]", token.start()):
            return token.start()
        depth += (token[0] == "[") - (token[0] == "]")
    shown = values.clip(text[start - len(MARK) : start + 80], 60)
    raise TemplateError(
        f"{shown} is not closed by ]] within {limits.EXPRESSION:,} characters; for the mark itself write $[[ '$[[' ]]"
    )


def spots(template: Json, where: Keys = ()) -> Iterator[Spot]:
    """Each string and key that holds an expression."""
    if isinstance(template, dict | list):
        for key, member in template.items() if isinstance(template, dict) else enumerate(template):
            if is_templated(key):
                yield Spot((*where, key), str(key), is_key=True)
            yield from spots(member, (*where, key))
    elif is_templated(template):
        yield Spot(where, template)


def is_templated(value: Json) -> bool:
    return isinstance(value, str) and MARK in value


def expressions(template: Json) -> list[str]:
    return [expression for spot in spots(template) for expression in parse(spot.text).expressions]


def render(name: str, template: Json, evaluate: Evaluate) -> Json:
    try:
        return values.normal(_render(template, (name,), evaluate))
    except values.BadValueError as error:
        raise SagaError(Code.EXPRESSION_FAILED, f"{name}: {error}") from None


def _render(template: Json, where: Keys, evaluate: Evaluate) -> Json:
    if isinstance(template, list):
        return [_render(item, (*where, index), evaluate) for index, item in enumerate(template)]
    if isinstance(template, dict):
        made = {}
        for written, member in template.items():
            key = text(dotted(where), written, evaluate) if is_templated(written) else written
            if key in made:
                raise SagaError(Code.EXPRESSION_FAILED, f"{dotted(where)}: two keys come to {values.clip(key, 80)!r}")
            made[key] = _render(member, (*where, written), evaluate)
        return made
    if not is_templated(template):
        return template
    parsed = parse(template)
    if parsed.texts == ("", ""):
        return evaluate(dotted(where), parsed.expressions[0])
    return text(dotted(where), template, evaluate)


def text(name: str, template: str, evaluate: Evaluate) -> str:
    parsed = parse(template)
    made = [parsed.texts[0]]
    for expression, after in zip(parsed.expressions, parsed.texts[1:], strict=True):
        value = evaluate(name, expression)
        if not isinstance(value, str | int | float):
            kind = "null" if value is None else "a list" if isinstance(value, list) else "an object"
            why = f"`{values.clip(expression, 120)}` gives {kind}, and text takes a string, number or boolean"
            raise SagaError(Code.EXPRESSION_FAILED, f"{name}: {why}" + "; use json.encode()" * (value is not None))
        made += [values.as_text(value), after]
    return "".join(made)
