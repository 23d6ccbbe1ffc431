"""What the verbs say of an archived run, of an archive that is away, and of approvals that are not enough."""

import asyncio
import inspect
from types import SimpleNamespace
from unittest.mock import AsyncMock

import click
import pytest

from saga_operator.archive.schema import ArchiveError
from saga_operator.cli import approvals
from saga_operator.cli.batch import Batch, Outcome
from saga_operator.cli.session import Session, live_run
from saga_operator.cli.verbs.list import command
from saga_operator.sources.actions import Request
from saga_operator.sources.archive import ArchiveSource
from saga_operator.sources.history import History
from saga_operator.view.source import SourceError
from saga_operator.view.stored import StoredRun
from tests.unit import test_cli_rendering as made

RUN = made.run(end=1, phase="COMPLETED")


@pytest.mark.parametrize(
    ("found", "why"),
    [
        (StoredRun(RUN), "order-1 ended COMPLETED and is only in the archive"),
        (ArchiveError("it is away"), r"no run 'order-1' in namespace shop; it may be archived \(it is away\)"),
    ],
)
def test_an_action_says_that_its_run_is_archived(monkeypatch, found, why):
    monkeypatch.setenv("SAGA_ARCHIVE", "postgresql://archive.invalid/sagas")
    monkeypatch.setattr(ArchiveSource, "find", AsyncMock(side_effect=[found]))
    with pytest.raises(SourceError, match=why):
        asyncio.run(live_run(SimpleNamespace(get=AsyncMock(return_value=None)), "shop", "order-1"))


def test_without_its_archive_a_list_has_the_live_runs_and_fails(capsys):
    async def live(*_, **__):
        yield RUN

    async def away(*_, **__):
        raise ArchiveError("it is away")
        yield

    client = SimpleNamespace(each=live)
    flags = command.make_context("list", []).params
    flags = {name: flags[name] for name in flags.keys() - {"dsn", "namespace", "context", "kubeconfig"}}
    listing = inspect.unwrap(command.callback)
    with pytest.raises(click.ClickException, match="archived runs are missing from this list: it is away"):
        asyncio.run(listing(Session(client, "shop"), History(client, SimpleNamespace(each=away)), **flags))
    assert "order-1" in capsys.readouterr().out


def test_an_approval_of_several_runs_says_which_need_more(monkeypatch, capsys):
    monkeypatch.setattr(approvals, "waiting", AsyncMock(side_effect=[None, SimpleNamespace(needed=1, planned=True)]))
    batch = Batch(SimpleNamespace(client=None, send=AsyncMock()), Request("approve"), None)
    for name, outcome in (("a", Outcome.APPLIED), ("b", Outcome.REFUSED), ("c", Outcome.APPLIED)):
        asyncio.run(batch._send(SimpleNamespace(name=name)))
        batch._tell(name, outcome)
    asyncio.run(batch._tell_of_approvers())
    assert capsys.readouterr().out.splitlines()[3:] == ["c: it still needs 1 more"]
