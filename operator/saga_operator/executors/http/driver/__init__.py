"""Sends requests."""

import asyncio
from functools import partial

from cachetools import FIFOCache

from saga_operator.api import names
from saga_operator.api.executors.http import Http
from saga_operator.engine.commands import Send
from saga_operator.engine.facts import Hold
from saga_operator.executors import first_answers
from saga_operator.executors.attempts import Answered, Attempt, Broken, Impossible, Note, NotStarted
from saga_operator.executors.driver import READY, Finding, run_key
from saga_operator.executors.http.driver import polling, transport
from saga_operator.executors.http.driver.outages import Outages
from saga_operator.executors.http.driver.sender import Sender
from saga_operator.executors.http.rules import HttpPayload, statuses, wire
from saga_operator.executors.http.rules.polls import Polling
from saga_operator.executors.in_process import InProcessDriver, Request
from saga_operator.executors.slots import Limit
from saga_operator.runtime.store.connections import Connection
from saga_operator.runtime.store.guards import GuardError
from saga_operator.runtime.store.queue import Key
from saga_operator.runtime.store.store import Store

# A command with no more attempts than this soon ends by itself, as its author wants.
_FEW_ATTEMPTS = 5
_UNREACHABLE = "Unreachable"


class HttpDriver(InProcessDriver[Http]):
    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self._sender = Sender(store, self._slots)
        self._outages = Outages()
        # The runs that have asked for a turn in the pass that is under way.
        self._retrying: set[Key] = set()
        # By command ID: the attempt that went without a turn.
        self._last_chances: FIFOCache[str, int] = FIFOCache(20_000)

    async def close(self) -> None:
        self._outages.close()
        await super().close()
        await self._sender.close()

    async def examine(self, connection: Connection) -> Finding | None:
        if isinstance(connection.spec, str) or connection.spec.http is None:
            return None
        if isinstance(link := self._sender.links.of(connection), GuardError):
            return Finding(link.reason, str(link))
        self._slots.adjust(link.limit)
        try:
            await self._sender.targets.route(link.site, link.site.url(""))
            await link.credentials()
        except GuardError as error:
            return Finding(error.reason, str(error))
        if link.tokens and not link.tokens.probe():
            return None
        failure = link.tokens.failure if link.tokens else None
        return Finding(failure.reason, str(failure)) if failure else READY

    async def missing(self, namespace: str, spec: Http) -> str | None:
        try:
            site, link = self._sender.locate(namespace, spec)
            await self._sender.targets.route(site, site.url(wire.PLACEHOLDER.sub("-", spec.path or "")))
            await self._sender.own_credentials(namespace, spec)
            if link:
                await link.credentials()
        except GuardError as error:
            return str(error)
        return None

    def service(self, spec: Http) -> str:
        return wire.service_of(spec)

    def limit(self, key: Key, spec: Http) -> Limit:
        link = self._sender.links.named(key.namespace, spec.connection) if spec.connection else None
        return link.limit if link and link.is_limited else super().limit(key, spec)

    def defer(self, key: Key, send: Send) -> Hold | None:
        http, queue = send.task.http, self._store.queue
        assert http
        if send.attempt == 1 or 0 < (send.task.attempts or 0) <= _FEW_ATTEMPTS:
            return None
        self._retrying.add(key)
        if self._outages.may_retry(_endpoint(key, http), key, partial(queue.add, key)):
            return None
        # It may be only the others' requests that fail. So each gets one more, late in its time, and not all at once.
        spare = send.task.timeout * (0.1 + 0.15 * int(names.digest(send.command_id)[:4], 16) / 0xFFFF)
        if (wait := (send.deadline - self._store.now()).total_seconds() - spare) > 0:
            queue.add(key, max(wait, 0.001))
        elif self._last_chances.setdefault(send.command_id, send.attempt) == send.attempt:
            self._outages.leave(key)
            return None
        return Hold("WaitingForService", f"{self.service(http)} fails for many runs, so their retries take turns")

    def end_pass(self, key: Key) -> None:
        super().end_pass(key)
        if key not in self._retrying and key not in self._open:
            self._outages.leave(key)
        self._retrying.discard(key)

    def _learn(self, key: Key, http: Http, attempt: Attempt) -> None:
        if isinstance(attempt, Answered) and not statuses.is_failing(http, attempt.code):
            self._outages.answered(_endpoint(key, http))
        elif isinstance(attempt, Answered | Broken) or attempt.reason == _UNREACHABLE:
            self._outages.failed(_endpoint(key, http), key, self._slots.most(key))

    def reserve(self, key: Key, spec: Http) -> Hold | None:
        try:
            return super().reserve(key, spec)
        except GuardError as error:
            return self.await_connection(key, spec.connection or "", Hold(error.reason, str(error)))

    async def attempt(self, request: Request) -> Attempt:
        send = request.send
        assert isinstance(send.payload, HttpPayload)
        polls = send.payload.polling
        if polls and send.note.written and first_answers.is_one(send.note.memo):
            return await self._poll(request, polls, 0)
        answer, pointer = await self._send(request)
        if request.run.lane is None and send.task.http:
            self._learn(run_key(request.run), send.task.http, answer)
        if not (polls and isinstance(answer, Answered) and statuses.takes_on(polls.http, answer)):
            return answer
        memo = first_answers.memo_of(answer, pointer)
        # Only with no other address to ask is the first answer itself news of the work.
        if not (polls.poll.path or pointer or polls.why_not_done(answer, memo)):
            return answer
        not_before = asyncio.get_running_loop().time() + answer.retry_after
        request.waiting = polling.REASON, polls.not_yet
        await self.note(request, Note(memo, written=True, first=answer))
        return await self._poll(request, polls, not_before)

    async def _send(self, request: Request) -> tuple[Attempt, str | None]:
        name, http = request.send.name, request.send.task.http
        assert http
        try:
            return await self._sender.send(self._sender.call(request, run_key(request.run)))
        except GuardError as error:
            if error.hopeless:
                return Impossible(name, error.reason, str(error)), None
            return NotStarted(name, error.reason, str(error), error.counts), None
        except transport.FAILURES as error:
            if request.departures:
                return Broken(name, "Unanswered", transport.silence(error, http.timeout)), None
            why = transport.obstacle(error, http.timeout)
            return NotStarted(name, _UNREACHABLE, f"{wire.service_of(http)}: {why}"), None

    async def _poll(self, request: Request, polls: Polling, not_before: float) -> Attempt:
        # Its deadline may have passed already, and then nothing else would bring the pass that stops it.
        self._store.queue.add(run_key(request.run))
        limit = partial(self.limit, run_key(request.run), polls.http)
        tell = partial(self.tell, request, polling.REASON)
        return await polling.Poller(request, polls, self._sender, self._slots, limit, tell, not_before).run()


def _endpoint(key: Key, http: Http) -> tuple[str | None, ...]:
    """With the path as it is written, so that one which works neither waits for one that fails nor lets it go."""
    return key.namespace, wire.service_of(http), http.method, http.url, http.path


DRIVER = HttpDriver
