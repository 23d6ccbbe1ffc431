"""What an HTTP status means."""

import re

from saga_operator.api.commands import Direction
from saga_operator.api.executors.http import Http
from saga_operator.executors.attempts import Answered, Form
from saga_operator.executors.rules import Meaning

# The service did not take the request up, and says so.
_TRY_LATER = (408, 425, 429)
_TAKEN = re.compile(r"already|exists|taken|in use|duplicate|unique", re.IGNORECASE)
_PAGE = "a web page, perhaps for signing in"


def meaning(http: Http, answer: Answered, direction: Direction, *, in_doubt: bool, awaits_reply: bool) -> Meaning | str:
    """Text says why the answer is unclear."""
    code = answer.code
    if http.success_codes and code in http.success_codes:
        # A list such as [200, 404] is about the service's own answers, and not about a proxy's pages.
        by_the_way = answer.form == Form.PAGE and min(http.success_codes) < 300 and max(http.success_codes) >= 400
        return _PAGE if by_the_way else Meaning.SUCCESS
    # The conflict may well be with that attempt.
    if code == 409 and in_doubt:
        return Meaning.TRANSIENT
    if code in (http.reject_codes or ()):
        return Meaning.REJECTION
    # A mistyped path gives 404 too, unless it is this undo that has removed the thing.
    gone = code == 410 or (code == 404 and answer.repeated)
    if gone and direction == "undo" and http.method == "DELETE" and answer.form != Form.PAGE:
        return Meaning.SUCCESS
    if code >= 400:
        return _of_error(http, answer, direction)
    if code >= 300:
        why = "a redirect is not followed"
    elif http.success_codes:
        # A GET can be repeated until it gets one of them.
        return Meaning.TRANSIENT if http.method == "GET" else "it is not among success_codes"
    elif awaits_reply or (http.poll and answer.form != Form.PAGE) or not (why := _unfinished(answer)):
        return Meaning.SUCCESS
    return f"{why}; {'add poll, or ' * (code == 202)}list it in success_codes if it means done"


def takes_on(http: Http, answer: Answered) -> bool:
    """Whether a first answer is one to poll after."""
    return meaning(http, answer, "forward", in_doubt=False, awaits_reply=False) == Meaning.SUCCESS


def tells_progress(http: Http, answer: Answered) -> bool:
    """Whether a poll's answer is put to `until`."""
    return (answer.code < 300 and answer.form != Form.PAGE) or takes_on(http, answer)


def _unfinished(answer: Answered) -> str:
    if answer.form == Form.PAGE:
        return _PAGE
    if answer.code == 207:
        return "parts of it may have failed"
    return "accepted, but not yet done" if answer.code == 202 and answer.points_on else ""


def _of_error(http: Http, answer: Answered, direction: Direction) -> Meaning | str:
    code = answer.code
    if code in _TRY_LATER:
        return Meaning.TRY_LATER
    rejects = code in (404, 410) if direction == "verify" else code < 500
    if rejects and direction == "verify" and answer.form != Form.JSON:
        return "not JSON, so it may be the path that is not found"
    return Meaning.REJECTION if rejects and http.reject_codes is None else Meaning.TRANSIENT


def may_be_at_work(code: int) -> bool:
    """Whether the service can still be busy with a request that got this status. A proxy gives the later 5xx."""
    return code == 202 or code > 501


def is_own_word(code: int) -> bool:
    """Whether `rejected` is asked. A rate limit's body often looks like a no."""
    return code < 500 and code not in _TRY_LATER


def is_failing(http: Http, code: int) -> bool:
    """Whether the trouble is the service's, and not this request's."""
    return not is_own_word(code) and code not in (*(http.success_codes or ()), *(http.reject_codes or ()))


def is_taken(answer: Answered) -> bool:
    return answer.code == 409 or (answer.code in (400, 422) and bool(_TAKEN.search(answer.message)))
