"""Polls until the work has ended. It stores nothing, so any operator can take it up from the first answer."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

from yarl import URL

from saga_operator.api.base import seconds
from saga_operator.api.codes import Code, SagaError
from saga_operator.executors.attempts import Answered, Attempt, NotStarted
from saga_operator.executors.http.driver import transport
from saga_operator.executors.http.driver.sender import Call, Sender
from saga_operator.executors.http.rules import polls, wire
from saga_operator.executors.in_process import Request
from saga_operator.executors.slots import Limit, Slots
from saga_operator.runtime.store.guards import GuardError

REASON = "Polling"
# The seconds for a last poll once the deadline has passed.
_LAST_LOOK = 5


@dataclass
class Poller:
    request: Request
    polling: polls.Polling
    sender: Sender
    slots: Slots
    limit: Callable[[], Limit]
    tell: Callable[[str], None]
    # The service has asked for no request before this.
    not_before: float = 0

    async def run(self) -> Attempt:
        request = self.request
        polling, alarm = asyncio.create_task(self._repeat()), asyncio.create_task(request.alarm.wait())
        try:
            await asyncio.wait((polling, alarm), return_when=asyncio.FIRST_COMPLETED)
            if polling.done():
                return polling.result()
        finally:
            polling.cancel()
            alarm.cancel()
        # A result that exists wins over a deadline noticed late.
        with suppress(TimeoutError):
            async with asyncio.timeout(_LAST_LOOK):
                if not self._asked_to_wait() and (answer := await self._once()):
                    return answer
        return NotStarted(request.send.name, REASON, request.waiting[1] or "no poll was answered", counts=False)

    def _asked_to_wait(self) -> float:
        return max(0, self.not_before - asyncio.get_running_loop().time())

    async def _repeat(self) -> Answered:
        await asyncio.sleep(self._asked_to_wait())
        while (answer := await self._once()) is None:
            await asyncio.sleep(max(seconds(self.polling.poll.every), self._asked_to_wait()))
        return answer

    async def _once(self) -> Answered | None:
        http, memo, call = self.polling.http, self.request.send.note.memo, None
        try:
            async with self.slots.turn(self.limit()) as holder:
                call = self.sender.call(self.request, holder)
                call = replace(call, url=self._address(call), is_poll=True)
                answer, _ = await self.sender.send(call)
        except SagaError as failure:
            return self._unfinished(failure)
        except GuardError as error:
            if error.hopeless:
                # The address may come from the answer, and so repeat a secret.
                why = "its address is not among this installation's allowed URLs"
                why = why if error.reason == "UrlNotAllowed" else str(error)
                return self._unfinished(SagaError(Code.STEP_FAILED, f"http.poll: {why}"))
            self.tell(f"it cannot poll: {error}")
        except transport.FAILURES as error:
            explain = transport.silence if call and call.departed else transport.obstacle
            self.tell(f"the last poll of {wire.service_of(http)} failed: {explain(error, http.timeout)}")
        else:
            self.not_before = asyncio.get_running_loop().time() + answer.retry_after
            if (why_not := self.polling.why_not_done(answer, memo)) is None:
                return replace(answer, polled=True)
            self.tell(why_not)
        return None

    def _address(self, own: Call) -> URL:
        memo, site = self.request.send.note.memo, own.site
        if self.polling.poll.path:
            return site.url(self.polling.path(memo))
        if memo["pointer"]:
            return polls.pointed_at(memo["pointer"], own.url, site.service, site.namespace)
        if own.http.method == "GET":
            return own.url
        why = f"HTTP {memo['first']['status']} has no Location to poll, and `{self.polling.poll.until.cel}` is not true"
        raise SagaError(Code.STEP_FAILED, f"http.poll: {why} of it; give poll.path")

    def _unfinished(self, why: SagaError) -> Answered:
        return Answered(self.request.send.name, self.request.send.note.memo["first"]["status"], unfinished=why)
