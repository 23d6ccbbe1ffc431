"""However a test ends, the run under way is undone and removed."""

import asyncio
import signal

from saga_operator.cli.render import output
from saga_operator.cli.testing.suite import Suite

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
    closing = asyncio.create_task(suite.runs.close())
    if work.cancelled():
        suite.report.stopped = "interrupted"
        output.warn("undoing the run under way; Ctrl-C again leaves that to the operator")
    for run in await closing:
        output.warn(f"{run.name} could not be undone: {run.status.reason}: {run.status.message}")
    if not work.cancelled():
        work.result()
    return work.cancelled()
