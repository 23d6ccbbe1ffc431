"""However a test ends, the run under way is undone and removed."""

import asyncio
import signal
from contextlib import suppress

from saga_operator.cli.render import output
from saga_operator.cli.testing.suite import StopError, Suite
from saga_operator.cli.testing.verdicts import Finding, Result

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


async def run_and_clean_up(suite: Suite, step: str | None, case: str | None) -> bool:
    """Whether it was interrupted. A second signal ends only the wait: the operator goes on undoing."""
    loop, work = asyncio.get_running_loop(), asyncio.create_task(suite.run(step, case))
    for number in _SIGNALS:
        loop.add_signal_handler(number, work.cancel)
    await asyncio.wait([work])
    suite.report.pause()
    for number in _SIGNALS:
        loop.remove_signal_handler(number)
    if work.cancelled():
        suite.report.stopped = "interrupted"
        suite.report.results.append(Result(None, "none", "error", [Finding("it was interrupted", [])], own="the test"))
        output.warn(
            f"ending {suite.runs.last_name}, which undoes what it can; Ctrl-C again leaves that to the operator"
        )
    for run in await suite.runs.close():
        output.warn(f"{run.name} could not be undone: {run.status.reason}: {run.status.message}")
    if not work.cancelled():
        work.result()
    elif suite.reset:
        # The run may have been past its pivot.
        with suppress(StopError):
            await suite.clear(suite.runs.last_name)
    return work.cancelled()
