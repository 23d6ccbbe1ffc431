"""What an HTTP call may say, what it sends, and what its answer means."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from saga_operator.api import limits
from saga_operator.api.base import seconds
from saga_operator.api.bindings import Binding, Bindings, Test
from saga_operator.api.commands import Direction, InProcess
from saga_operator.api.connections import ConnectionSpec
from saga_operator.api.executors.http import Header, Http
from saga_operator.api.values import Object
from saga_operator.executors.attempts import Answered
from saga_operator.executors.http.rules import checks, connections, statuses, wire
from saga_operator.executors.http.rules.polls import Polling
from saga_operator.executors.rules import Meaning, Reading, Rules, StandIns, check_size
from saga_operator.executors.tasks import Payload, Task
from saga_operator.expressions import bindings
from saga_operator.expressions.problems import Where
from saga_operator.expressions.scope import Scope

_SEARCH = re.compile(r"[?]|search|query|list|filter|graphql", re.IGNORECASE)


@dataclass(frozen=True)
class HttpPayload(Payload):
    # With its query.
    path: str
    body: bytes | None
    # Those that are not fixed.
    headers: dict[str, str]
    polling: Polling | None


class HttpRules(Rules[Http]):
    attempts = {"forward": None, "verify": 3, "undo": None}
    backoff = "1s"
    under_way = InProcess
    codes = (200, 404, *range(200, 600))
    details = ("status", "headers", "text")

    @property
    def _headers(self) -> dict[str, Header]:
        return {name: header for name, header in self.spec.headers.items() if not header.is_fixed}

    def check(self, scope: Scope, direction: Direction, written: Http, step: Task) -> None:
        available, scope = {*step.bindings, *self.task.bindings}, scope.at("http")
        checks.check_http(self.spec, available, scope, undoes=direction == "undo")
        if self.spec.poll is None:
            return
        checks.check_poll(self.spec.poll, available, scope.at("poll").having("result", "data", *self.details))
        if self.task.reply:
            scope.at("poll").refuse("does not go with reply: the result comes one way or the other")
        if direction == "verify":
            scope.at("poll").refuse("a verify asks once; it is the step that polls")

    @staticmethod
    def check_connection(spec: ConnectionSpec, scope: Scope, namespace: str) -> None:
        if spec.http:
            connections.check_connection(spec.http, scope.at("http"), namespace)

    def advice(self, direction: Direction, step: Task) -> Iterator[tuple[Where, str]]:
        searches = self.spec.query or _SEARCH.search(self.spec.path or "")
        if direction == "verify" and not self.task.happened and searches:
            yield (), "looks like a search, which succeeds when it finds nothing too; give happened"

    def bindings(self) -> Iterator[tuple[Where, Binding]]:
        http = self.spec
        for field, binding in (("body", http.body), ("text", http.text)):
            if binding:
                yield (field,), binding
        for field, named in (("query", http.query), ("form", http.form), ("headers", self._headers)):
            yield from (((field, name), binding) for name, binding in (named or {}).items())

    def expressions(self) -> Iterator[tuple[Where, Binding]]:
        yield from self.bindings()
        if poll := self.spec.poll:
            yield ("poll", "until", "cel"), Binding(cel=poll.until.cel)
            yield from ((("poll", "with", name), binding) for name, binding in poll.with_.items())

    def takes_sensitive(self, where: Where) -> bool:
        return where[0] in ("body", "form", "text", "query", "headers", "poll")

    def as_notification(self) -> Http:
        # A receiver that is down often shows as a 404 of its ingress, and a token can be mended.
        final = [code for code in (400, 410, 413, 415, 422) if code not in (self.spec.success_codes or ())]
        return self.spec.model_copy(update={"reject_codes": final}) if self.spec.reject_codes is None else self.spec

    def unsent(self) -> Iterator[tuple[str, str]]:
        http = self.spec
        if http.method == "GET":
            paths = f"{http.path} {http.poll and http.poll.path}"
            for name in sorted(self.task.bindings.keys() - wire.PLACEHOLDER.findall(paths)):
                yield name, f"a GET has no body; add {name}={{{name}}} to the path's query"

    @property
    def needs_happened(self) -> str | None:
        if self.spec.method != "GET":
            return None
        return (
            "with GET, since a search answers 200 when it finds nothing: "
            'write {cel: "size(output) > 0"}, or {cel: "true"} if a 404 is what says no'
        )

    def payload(self, given: Object, optional: set[str], context: Object) -> HttpPayload:
        http, declared = self.spec, self._headers
        headers = {
            name: wire.header(name, value)
            for name, value in bindings.resolve_all("http.headers", dict(declared), context).items()
            if not (value is None and declared[name].optional)
        }
        body = None if http.method == "GET" else self._body(given, headers, context)
        check_size(body or b"", limits.LARGE)
        path = wire.path_of("http.path", http.path or "", given, optional)
        if http.query:
            path = wire.with_query(path, _parameters("http.query", http.query, context))
        polling = Polling.prepare(http, http.poll, given, optional, context) if http.poll else None
        return HttpPayload(given, path, body, headers, polling)

    def _body(self, given: Object, headers: dict[str, str], context: Object) -> bytes:
        http = self.spec
        if http.form is not None:
            return _parameters("http.form", http.form, context).encode()
        if http.text:
            value = bindings.resolve("http.text", http.text, context)
            text = "" if value is None and http.text.optional else wire.scalar("http.text", value)
            return wire.in_charset("http.text", http, headers, text)
        return wire.encode(http, headers, bindings.resolve("http.body", http.body, context) if http.body else given)

    def judge(self, answer: Answered, direction: Direction, *, in_doubt: bool) -> Reading:
        summary, at_work = f"HTTP {answer.code}", statuses.may_be_at_work(answer.code)
        if answer.polled:
            return Reading(Meaning.SUCCESS, summary, may_reject=False)
        meaning = statuses.meaning(self.spec, answer, direction, in_doubt=in_doubt, awaits_reply=bool(self.task.reply))
        if isinstance(meaning, str):
            return Reading(Meaning.UNCLEAR, f"{summary}: {meaning}", at_work, statuses.is_own_word(answer.code))
        told = statuses.is_own_word(answer.code), statuses.is_taken(answer), answer.code in (404, 410)
        return Reading(meaning, summary, at_work, *told)

    @property
    def may_double(self) -> bool:
        # A service that replies is written for sagas.
        return self.spec.method in ("POST", "PATCH") and not self.task.reply

    @property
    def deletes(self) -> bool:
        return self.spec.method == "DELETE"

    @property
    def connection(self) -> str | None:
        return self.spec.connection

    @property
    def until(self) -> str | None:
        return self.spec.poll.until.cel if self.spec.poll else None

    @property
    def lands_within(self) -> float:
        return seconds(self.spec.timeout)

    @property
    def outline(self) -> list[str]:
        return [f"through {self.connection}"] * bool(self.connection) + [f"polls until {self.until}"] * bool(self.until)

    def stand_in(self, stand_ins: StandIns, step: Task) -> Http:
        http, given = self.spec, step.bindings | self.task.bindings

        def path(text: str | None, names: Bindings) -> str | None:
            return text and wire.PLACEHOLDER.sub(lambda found: stand_ins.text_for(names[found[1]]) or found[0], text)

        def scalars(named: Bindings | None) -> Bindings | None:
            return named and {name: stand_ins.binding(binding, scalar=True) for name, binding in named.items()}

        changes: Object = {
            "path": path(http.path, given),
            "body": http.body and stand_ins.binding(http.body, scalar=wire.takes_only_text(http)),
            "text": http.text and stand_ins.binding(http.text, scalar=True),
            "query": scalars(http.query),
            "form": scalars(http.form),
            "headers": http.headers | (scalars(dict(self._headers)) or {}),
        }
        if poll := http.poll:
            named = scalars(poll.with_) or {}
            known = stand_ins.binding(test := Binding(cel=poll.until.cel)) == test
            until = poll.until if known else Test(cel="true")
            changes["poll"] = poll.model_copy(
                update={"until": until, "path": path(poll.path, given | named), "with_": named}
            )
        return http.model_copy(update=changes)


def _parameters(field: str, declared: Bindings, context: Object) -> str:
    return wire.parameters(field, declared, bindings.resolve_all(field, declared, context))


RULES = HttpRules
