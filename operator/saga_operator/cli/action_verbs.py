"""The verbs that ask something of runs, and wait for the operator's answers."""

import functools
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Any

import click

from saga_operator.api import limits
from saga_operator.cli import completion, options, parts, selection
from saga_operator.cli.session import Session, live_run, with_cluster

if TYPE_CHECKING:
    from saga_operator.api.actions import Verb
    from saga_operator.sources.actions import Request
    from saga_operator.view.summary import ListedRun


def action(verb: "Verb", description: str, *, output: str = "", version: bool = False) -> click.Command:
    """`output` says what `--output` is, for a verb that takes it."""

    @with_cluster
    async def ask(
        session: Session,
        runs: tuple[str, ...],
        note: str | None,
        step: str | None,
        timeout: float,
        form: str | None,
        data: tuple[str, ...] = (),
        saga_version: str | None = None,
        saga: str | None = None,
        labels: str | None = None,
        item: tuple[int, ...] = (),
    ) -> None:
        from saga_operator.sources.actions import Request

        request = Request(verb, note, step, None, saga_version)
        if len(runs) == 1:
            await _ask(session, runs[0], item, request, data, timeout, form)
        else:
            await _ask_all(
                session, runs or await selection.select(session, request, saga, labels), request, timeout, form
            )

    @functools.wraps(ask)
    def callback(every: bool = False, **given: Any) -> None:
        _check_choice(verb, given["runs"], every, given.get("saga"), given.get("labels"))
        if given.get("data") and len(given["runs"]) != 1:
            raise click.UsageError("--output is one run's own: name just that run")
        if given.get("item") and len(given["runs"]) != 1:
            raise click.UsageError("--item is one run's own: name just that run")
        ask(**given)

    note = "What you did instead" if verb == "skip" else "Why"
    output_help = f"{output}: a JSON object, a YAML file or key=value. For one run only."
    step_help = f"Refuse unless the run{', or a branch or item of it,' * (verb in parts.VERBS)} is at this step."
    choice = [
        click.option("--all", "every", is_flag=True, help="Every run in the namespace that this can apply to."),
        click.option("--saga", shell_complete=completion.sagas, help="With --all or -l, only the runs of this saga."),
        click.option("-l", "--selector", "labels", help="As --all, among the runs with these labels."),
    ]
    flags = [
        options.runs,
        *choice * (verb in selection.PHASES),
        click.option("--note", required=verb == "skip", callback=_note, help=f"{note}. It stays on record in the run."),
        click.option("--step", shell_complete=completion.steps, help=step_help),
        *[options.item] * (verb in parts.VERBS),
        *[click.option("--output", "data", multiple=True, metavar="DATA", help=output_help)] * bool(output),
        *[click.option("--saga-version", help="Use the compensations of this version of the saga.")] * version,
        click.option("--timeout", type=options.Duration(), default="1m", show_default=True, help="For the answer."),
        click.option("-o", "form", type=options.FORMATS, help="Print the answered SagaAction."),
    ]
    function: Callable[..., None] = callback
    for flag in reversed(flags):
        function = flag(function)
    return click.command(verb, help=description)(function)


def _check_choice(verb: str, runs: tuple[str, ...], every: bool, saga: str | None, labels: str | None) -> None:
    # An unset variable in a script must not widen the choice.
    if any(text is not None and not text.strip() for text in (saga, labels)):
        raise click.UsageError("--saga and -l must not be empty")
    if runs and (every or saga or labels):
        raise click.UsageError("name runs, or choose them with --all, --saga and -l, but not both")
    if not (runs or every or labels):
        raise click.UsageError("--saga needs --all or -l" if saga else "Missing argument 'RUN'.")
    if every and verb != "retry" and not (saga or labels):
        raise click.UsageError(f"{verb} cannot be taken back, so --all needs --saga or -l")


def _note(ctx: click.Context, param: click.Parameter, note: str | None) -> str | None:
    if note is not None and not (note.strip() and len(note) <= limits.MESSAGE):
        raise click.BadParameter(f"must not be empty, or longer than {limits.MESSAGE} characters")
    return note


async def _ask(
    session: Session,
    name: str,
    item: tuple[int, ...],
    request: "Request",
    data: tuple[str, ...],
    timeout: float,
    form: str | None,
) -> None:
    import asyncio
    from dataclasses import replace

    from saga_operator.cli import inputs
    from saga_operator.cli.approvals import still_needed, waiting
    from saga_operator.cli.batch import OUTCOMES
    from saga_operator.cli.render import approvals, objects, output
    from saga_operator.sources.actions import Actions, Answer

    run = await parts.meant(session, await live_run(session.client, session.namespace, name), request, item)
    asked = await waiting(session.client, run) if request.action in ("approve", "reject") else None
    if data:
        request = replace(request, output=inputs.gather("--output", data, asked.form if asked else None))
    if asked and not form:
        output.show(approvals.lines(asked))
    actions = await Actions.as_caller(session.client, session.namespace)
    sent = await actions.send(run, request)
    try:
        async with asyncio.timeout(timeout):
            answered = await actions.answered(sent)
    except TimeoutError:
        withdraw = f"kubectl delete sagaaction {sent.name} -n {session.namespace}"
        raise options.GaveUpError(f"no answer yet, and it may still be applied; to withdraw it: {withdraw}") from None
    if form:
        objects.dump(answered.object, form)
    if answered.answer != Answer.APPLIED:
        raise click.ClickException(f"{request.action} {OUTCOMES[answered.answer or Answer.UNKNOWN]}: {answered.why}")
    if not form:
        done = output.line(f"{run.name}: {request.action} ", ("applied", "green"))
        # Others may have approved meanwhile.
        if asked and (asked.required > 1 or not asked.planned) and (rest := await still_needed(session.client, run)):
            done += output.line((f"; {rest}", "yellow"))
        output.show([done])


async def _ask_all(
    session: Session, runs: Sequence["ListedRun | str"], request: "Request", timeout: float, form: str | None
) -> None:
    from saga_operator.cli.batch import Batch
    from saga_operator.cli.render.objects import ObjectList
    from saga_operator.sources.actions import Actions

    if runs:
        await Batch(await Actions.as_caller(session.client, session.namespace), request, form).ask(runs, timeout)
    elif form:
        with closing(ObjectList(form)) as nothing:
            nothing.print()
    else:
        click.echo(f"No runs to {request.action} in namespace {session.namespace}.", err=True)
