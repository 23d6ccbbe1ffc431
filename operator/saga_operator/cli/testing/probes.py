"""The user's own commands: the probe, which prints the state of the world, and the reset."""

import asyncio
import difflib
import os
import signal
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from typing import IO

from saga_operator.api import limits
from saga_operator.view.brief import span

_COMPLAINT = 2_000
_DIFF_LINES = 40


class ProbeError(Exception):
    """Nothing can be concluded. `details` are lines that explain it."""

    def __init__(self, message: str, details: list[str] | None = None) -> None:
        super().__init__(message)
        self.details = details or []


@dataclass
class Command:
    what: str
    line: str
    timeout: float
    env: dict[str, str]

    async def output(self, run: str) -> bytes:
        # Files and not pipes, which a process that it leaves in the background would hold open.
        with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as errors:
            # In a session of its own, so that all of it can be killed, and Ctrl-C reaches only us.
            process = await asyncio.create_subprocess_shell(
                self.line,
                stdin=asyncio.subprocess.DEVNULL,
                stdout=out,
                stderr=errors,
                env=os.environ | self.env | {"SAGA_RUN": run},
                start_new_session=True,
            )
            try:
                code = await asyncio.wait_for(process.wait(), self.timeout)
            except TimeoutError:
                raise ProbeError(f"the {self.what} had not ended after {span(self.timeout)}", _end(errors)) from None
            finally:
                if process.returncode is None:
                    with suppress(ProcessLookupError):
                        os.killpg(process.pid, signal.SIGKILL)
                    await process.wait()
            if code:
                hint = "; a script that is there may lack its x bit, or have CRLF line ends" * (code in (126, 127))
                raise ProbeError(f"the {self.what} exited with {code}{hint}", _end(errors) or _end(out))
            out.seek(0)
            if len(text := out.read(limits.PROBE + 1)) > limits.PROBE:
                raise ProbeError(f"the {self.what} printed over {limits.PROBE:,} bytes; print a digest of large data")
            return text


def _end(file: IO[bytes]) -> list[str]:
    file.seek(max(0, file.seek(0, os.SEEK_END) - _COMPLAINT))
    return file.read().decode(errors="backslashreplace").splitlines()[-10:]


def diff(old: bytes, new: bytes, old_name: str, new_name: str) -> list[str]:
    one, other = (text.decode(errors="backslashreplace").split("\n") for text in (old, new))
    # difflib is quadratic at worst, so it is given only the first stretch that differs.
    first = next((at for at, pair in enumerate(zip(one, other, strict=False)) if pair[0] != pair[1]), None)
    start = max(0, (min(len(one), len(other)) if first is None else first) - 2)
    stretch = slice(start, start + 1_000)
    found = difflib.unified_diff(one[stretch], other[stretch], old_name, new_name, n=2, lineterm="")
    lines = [line[:300] for line in found if line != " " and not line.startswith("@@")]
    if sorted(one) == sorted(other):
        lines.append("Only the order of the lines differs; if that means nothing, sort them.")
    return lines if len(lines) <= _DIFF_LINES else [*lines[:_DIFF_LINES], "..."]
