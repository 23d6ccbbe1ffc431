"""`saga`, also installed as `kubectl-saga`."""

import atexit
import gc
import importlib
import io
import pkgutil
import sys
from pathlib import Path
from typing import Any

import click

from saga_operator.cli import verbs
from saga_operator.cli.render.text import one_line
from saga_operator.view.source import SourceError

_LEADING_VALUES = ("-n", "--namespace", "--context", "--kubeconfig", "-o", "--output")
_LEADING_SWITCHES = ("-A", "--all-namespaces")
_SECTIONS = {
    "Runs": ("run", "status", "list", "logs", "wait"),
    "Actions on a run": ("cancel", "undo", "retry", "skip", "abandon", "approve", "reject"),
    "Definitions": ("check", "test", "graph"),
}


def verb_first(words: list[str]) -> list[str]:
    """kubectl's flags may stand before the verb, but belong to it."""
    at = 0
    while at < len(words) and words[at].startswith(_LEADING_VALUES + _LEADING_SWITCHES):
        at += 2 if words[at] in _LEADING_VALUES else 1
    return [words[at], *words[:at], *words[at + 1 :]] if at < len(words) else words


class _Verbs(click.Group):
    """Imports a verb only when it is used, so that the start stays quick."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(module.name for module in pkgutil.iter_modules(verbs.__path__))

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        if name not in self.list_commands(ctx):
            return None
        command: click.Command = importlib.import_module(f"{verbs.__name__}.{name}").command
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in self.list_commands(ctx) and not (args[0].startswith("-") or ctx.resilient_parsing):
            import difflib

            close = difflib.get_close_matches(args[0], self.list_commands(ctx), 1)
            ctx.fail(f"no verb {args[0]!r}" + "".join(f"; did you mean {name}?" for name in close))
        return super().resolve_command(ctx, args)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        return super().parse_args(ctx, verb_first(args))

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        commands = {name: command for name in self.list_commands(ctx) if (command := self.get_command(ctx, name))}
        for title, names in (*_SECTIONS.items(), ("Other", tuple(commands))):
            rows = [(name.ljust(10), commands.pop(name).get_short_help_str(66)) for name in names if name in commands]
            with formatter.section(title):
                formatter.write_dl(rows)

    def main(self, *args: Any, **options: Any) -> Any:
        # Imports and parsed JSON leave no cycles, so most commands need never look for any. Servers set their own.
        gc.set_threshold(200_000)
        atexit.register(gc.freeze)
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        if not options.get("prog_name"):
            options["prog_name"] = "kubectl saga" if Path(sys.argv[0]).stem == "kubectl-saga" else "saga"
        options["standalone_mode"] = False
        try:
            sys.exit(super().main(*args, **options) or 0)
        except click.exceptions.NoArgsIsHelpError as error:
            click.echo(error.format_message())
            sys.exit(0)
        except click.ClickException as error:
            asked = error.ctx if isinstance(error, click.UsageError) else None
            hint = f" (see {asked.command_path} --help)" if asked else ""
            click.echo(f"error: {one_line(error.format_message())}{hint}", err=True)
            sys.exit(error.exit_code)
        except SourceError as error:
            click.echo(f"error: {one_line(str(error))}", err=True)
            sys.exit(1)
        except click.Abort:
            sys.exit(130)


@click.group(cls=_Verbs, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="saga-operator", message="saga %(version)s")
def main() -> None:
    """Run sagas on Kubernetes.

    kubectl's -n, --context and --kubeconfig work before or after the verb.
    """
