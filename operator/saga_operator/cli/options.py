"""Arguments and flags that several verbs share, and the exit codes."""

import re
from datetime import UTC, datetime, timedelta
from typing import Any

import click

from saga_operator.api import names
from saga_operator.api.phases import Phase
from saga_operator.cli import completion

EXITS = {Phase.COMPLETED: 0, Phase.COMPENSATED: 3, Phase.FAILED: 4}
EXITS_HELP = (
    "exit code is 0 for COMPLETED, 3 for COMPENSATED, 4 for FAILED, 5 if --timeout passes first, "
    "and 6 for COMPLETED but not Ready"
)
FORMATS = click.Choice(["json", "yaml", "name"])

_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_PART = r"([0-9]{1,5})(ms|s|m|h|d)"
_RUN_PREFIX = re.compile(r"^(sagaruns?|sruns?|run)(\.sagaoperator\.dev)?/", re.IGNORECASE)


class GaveUpError(click.ClickException):
    exit_code = 5


class Duration(click.ParamType[float]):
    """As `api.base.seconds`, whose module takes a quarter of a second to import."""

    name = "duration"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        if not re.fullmatch(f"({_PART})+", value):
            self.fail(f"{value!r} is not a duration such as 30s, 5m or 1h30m", param, ctx)
        return sum(int(number) * _UNITS[unit] for number, unit in re.findall(_PART, value))


class Moment(click.ParamType[datetime]):
    name = "time"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> datetime:
        try:
            if re.fullmatch(f"({_PART})+", value):
                return datetime.now(UTC) - timedelta(seconds=Duration().convert(value, param, ctx))
            given = datetime.fromisoformat(value)
        except (ValueError, OverflowError):
            self.fail(
                f"{value!r} is not an age such as 2h, or a time such as 2027-01-31 or 2027-01-31T09:30Z", param, ctx
            )
        # As every time that is shown.
        return given if given.tzinfo else given.replace(tzinfo=UTC)


def run_name(word: str) -> str:
    """A name, or what `-o name` prints; a trace ID; or a saga ID. `ClusterSource.find` takes each."""
    name = _RUN_PREFIX.sub("", word)
    saga, _, key = name.partition(":")
    return name if key and names.is_name(saga) else _plain_name(name)


def _plain_name(word: str) -> str:
    if not names.is_name(word):
        raise click.BadParameter(f"{word!r} is not a name of lower-case letters, digits, - and .")
    return word


def _new(ctx: click.Context, param: click.Parameter, word: str | None) -> str | None:
    return None if word is None else _plain_name(_RUN_PREFIX.sub("", word))


def _checked(ctx: click.Context, param: click.Parameter, word: str | None) -> str | None:
    return None if word is None else run_name(word)


def _all_checked(ctx: click.Context, param: click.Parameter, words: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(run_name, words)))


def _indexes(ctx: click.Context, param: click.Parameter, word: str | None) -> tuple[int, ...]:
    if word is not None and not re.fullmatch(r"[0-9]{1,9}(/[0-9]{1,9})*", word):
        raise click.BadParameter(f"{word!r} is not an index such as 7, or 7/2 for a list within a list")
    return tuple(map(int, word.split("/"))) if word else ()


item = click.option("--item", callback=_indexes, metavar="INDEX", help="This item of a for_each; the first is 0.")
runs = click.argument("runs", nargs=-1, metavar="RUN...", callback=_all_checked, shell_complete=completion.runs)
run = click.argument("run", callback=_checked, shell_complete=completion.runs)
new_name = click.option("--name", callback=_new, help="The run's name. Default: the saga's, with a random end.")
output = click.option("-o", "--output", "form", type=FORMATS, help="Print objects instead of text.")
timeout = click.option("--timeout", type=Duration(), help="Stop waiting after this long. The run goes on.")
watch = click.option("-w", "--watch", is_flag=True, help="Follow the run until it ends.")
