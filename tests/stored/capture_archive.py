"""Records an archive of the present schema. Earlier recordings stay.

hack/cluster.sh exec .venv/bin/python -m tests.stored.capture_archive
"""

import tempfile
from contextlib import closing
from pathlib import Path

from saga_operator.archive.schema import MIGRATIONS
from tests.support.archiving import Archived
from tests.support.events import emit, handled, runs_of, triggered_saga
from tests.support.lab import IMAGE, eventually, prepare_cluster
from tests.support.postgres import dump, postgres
from tests.support.stops import applied, item_step, items, join, spawn, stuck_undoing


def record(lab):
    say = {"id": "say", "kind": "reason", "job": {"image": IMAGE, "script": r"printf 'a\000\377\n'"}}
    each = {"id": "each", "kind": "for_each", "items": {"from": "$.input.items"}, "steps": [lab.http_step("one")]}
    lab.let_go(lab.start(lab.saga(say, each, spawn(lab.saga(item_step(lab, "work"))), join()), items("x")))
    saga, placed = triggered_saga(lab, labels={"order": {"from": "$.input.order"}})
    handled(lab, emit(lab, placed, {"order": "Bär 1"}))
    lab.let_go(*runs_of(lab, saga))
    applied(lab, stuck_undoing(lab), "abandon", note="by hand")
    eventually(lambda: len(lab.stored()) == 6, lab.stored)


def main():
    prepare_cluster()
    file = Path(__file__).with_name(f"archive-{len(MIGRATIONS)}.sql")
    assert not file.exists(), f"{file} is recorded already"
    with tempfile.TemporaryDirectory() as folder, postgres() as server, closing(Archived(Path(folder), server)) as lab:
        record(lab)
        file.write_text(dump(lab.dsn))


if __name__ == "__main__":
    main()
