"""A service that knows nothing of sagas: it gives its own ids, ignores our headers, and deletes anything with a 204."""

from itertools import count


class Things:
    def __init__(self, ledger, ids=None):
        self.live = set()
        # What a create is answered, after the thing is made.
        self.status = 201
        # How many of the next creates are answered 504 instead.
        self.lost = 0
        self._ids = ids or map(str, count(17))
        ledger.answer(None, self._serve)

    def _serve(self, call):
        if call.name == "things" and call.method == "POST":
            self.live.add(made := next(self._ids))
            if self.lost:
                self.lost -= 1
                return 504, {}
            return self.status, {"id": made} if self.status < 300 else {}
        if call.method == "DELETE":
            self.live.discard(call.name.rpartition("/")[2])
            return 204, b""
        return 200, {}


def create(id_binding=None, patience="5m", **http):
    """The step as a hurried author writes it."""
    undo = {"service": "ledger", "method": "DELETE", "path": "/things/{id}"}
    return {
        "id": "create",
        "http": {"service": "ledger", "path": "/things", "timeout": patience} | http,
        "retry": {"attempts": 1},
        "compensation": {"with": {"id": id_binding or {"from": "$.step.output.data.id"}}, "http": undo},
    }


def refused(lab):
    """A last step that turns the run back."""
    lab.ledger.answer("no", (422, {}))
    return lab.http_step("no")
