"""`saga test`."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, BinaryIO

import click

from saga_operator.cli import completion, options
from saga_operator.cli.session import Session, connected, connection_flags

if TYPE_CHECKING:
    from saga_operator.cli.testing.suite import Suite
    from saga_operator.cli.testing.verdicts import Result

CASES = ("succeeds", "answer-lost", "never-happened", "delivered-twice", "undone-twice", "every-time", "whole-run")
_DATA: dict[str, Any] = {"multiple": True, "metavar": "DATA"}
_DURATION: dict[str, Any] = {"type": options.Duration(), "show_default": True}
# Those that the command to repeat a case leaves out.
_NOT_REPEATED = ("step", "case", "junit", "strict")


@click.command("test")
@click.argument("paths", nargs=-1, metavar="[FILE|DIR]...", type=click.Path(exists=True, allow_dash=True))
@click.option("--saga", shell_complete=completion.sagas, help="Default: the one that is no other's child.")
@click.option("--saga-version", help="Default: the highest active version.")
@click.option("-i", "--input", "words", **_DATA, help="As for `saga run`. Default: that of the files' SagaRun.")
@click.option("--probe", metavar="COMMAND", help="Prints the state of the world, which each case must leave as it was.")
@click.option("--reset", metavar="COMMAND", help="Puts the world back. With it, the test goes past the pivot.")
@click.option("--step", help="Try only this one.")
@click.option("--case", type=click.Choice(CASES), metavar="CASE", help=f"Of that step: {', '.join(CASES)}.")
@click.option("--answer", **_DATA, help="STEP.FIELD=VALUE: an approval's output, or a wait step's event.")
@click.option("--junit", type=click.File("wb", lazy=False), metavar="FILE", help="Write the results here too.")
@click.option("--keep", is_flag=True, help="Stop at the first failure, and leave its run to look at.")
@click.option("--strict", is_flag=True, help="Exit 1 also if a step is unobserved or not tried.")
@click.option("--timeout", default="15m", **_DURATION, help="For each case.")
@click.option("--probe-timeout", default="1m", **_DURATION, help="For each probe and reset.")
@click.option("--longest-wait", default="100ms", **_DURATION, help="For a wait step, and the first backoff.")
@click.option("--attempts", type=click.IntRange(1, 1000), default=5, show_default=True, help="The most for a command.")
@connection_flags
def command(namespace: str | None, context: str | None, kubeconfig: str | None, **given: Any) -> None:
    """Run a saga's real steps under faults, to prove its undos.

    The namespace needs the label sagaoperator.dev/test=true. Definitions in the files are used without being applied.
    Exits 1 if a case fails.

    \b
      saga test tenant.yaml -i name=acme --probe ./state.sh
    """
    if given["case"] and (given["case"] == "whole-run") == bool(given["step"]):
        raise click.UsageError("--case whole-run takes no --step" if given["step"] else "--case needs --step")
    if given["strict"] and not given["probe"]:
        raise click.UsageError("--strict needs --probe, without which no step is observed")
    env = {name: value for name, value in (("KUBECONFIG", kubeconfig), ("SAGA_CONTEXT", context)) if value}
    code = connected(lambda session: _test(session, env, **given), namespace, context, kubeconfig)
    raise click.exceptions.Exit(code)


async def _test(session: Session, env: dict[str, str], junit: BinaryIO | None, strict: bool, **given: Any) -> int:
    from saga_operator.cli.testing import interrupts
    from saga_operator.cli.testing.junit import as_xml

    suite, saga, step = await _suite(session, env | {"SAGA_NAMESPACE": session.namespace}, given)
    report = suite.report
    try:
        interrupted = await interrupts.run_and_clean_up(suite, step, given["case"])
    finally:
        if junit:
            junit.write(as_xml(saga, report))
    report.end(probed=suite.probe is not None)
    short = strict and any(result.outcome != "passed" for result in report.results)
    return 130 if interrupted else int(short or any(result.is_bad for result in report.results))


async def _suite(session: Session, env: dict[str, str], given: dict[str, Any]) -> "tuple[Suite, str, str | None]":
    from saga_operator.api.testing import TestSpec
    from saga_operator.cli.render import output
    from saga_operator.cli.testing import target
    from saga_operator.cli.testing.probes import Command
    from saga_operator.cli.testing.report import Report
    from saga_operator.cli.testing.runs import Runs
    from saga_operator.cli.testing.suite import Suite
    from saga_operator.plan.cases import count_cases
    from saga_operator.sources.actions import Actions

    found = await target.find(session, given["paths"], given["saga"], given["saga_version"])
    plan, step = found.plan, given["step"] and found.step(given["step"])
    probe, reset = (
        given[what] and Command(what, given[what], given["probe_timeout"], env) for what in ("probe", "reset")
    )
    test = TestSpec(
        to_the_end=bool(reset),
        probed=bool(probe),
        timeout=_duration(given["timeout"]),
        longest_wait=_duration(given["longest_wait"]),
        attempts=given["attempts"],
        answers=found.answers(given["answer"]),
        definitions=found.definitions,
    )
    actions = await Actions.as_caller(session.client, session.namespace)
    spec = {"saga_name": plan.name, "saga_version": plan.version, "input": found.input(given["words"])}
    tried = [one for one in found.steps if step in (None, one.name) and (reset or not one.barrier)]
    for one in found.steps:
        if one.name == step and not tried:
            raise click.ClickException(f"{one.barrier}, so {step} is tried only with --reset")
        if one.name == step and given["case"] not in (None, "succeeds", *one.faults):
            raise click.ClickException(
                f"{step} has no case {given['case']}, only: {', '.join(['succeeds', *one.faults[1:]])}"
            )
    report = Report(1 if given["case"] else count_cases(tried, to_the_end=True) + (not step), _repeater())
    output.show(
        [output.line((f"{plan.name} {plan.version}", "bold"), f" in namespace {session.namespace}"), output.line()]
    )
    runs = Runs(session, actions, spec | {"started_by": actions.user})
    return Suite(session, runs, report, test, found.steps, probe or None, reset or None, given["keep"]), plan.name, step


def _duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds * 1000), 60_000)
    rest_text = f"{rest}ms" if rest % 1000 else f"{rest // 1000}s"
    return (f"{min(minutes, 99_999)}m" if minutes else "") + (rest_text if rest or not minutes else "")


def _repeater() -> "Callable[[Result], str]":
    """The command that was given, for one case alone."""
    import shlex

    context = click.get_current_context()
    words = [*context.command_path.split(), *context.params["paths"]]
    for option in context.command.params:
        name = option.name or ""
        is_given = context.get_parameter_source(name) == click.core.ParameterSource.COMMANDLINE
        if isinstance(option, click.Option) and is_given and name not in _NOT_REPEATED:
            for value in context.params[name] if option.multiple else [context.params[name]]:
                text = _duration(value) if isinstance(option.type, options.Duration) else str(value)
                words += [option.opts[0]] if option.is_flag else [option.opts[0], text]
    return lambda result: shlex.join([*words, *(["--step", result.step] if result.step else []), "--case", result.case])
