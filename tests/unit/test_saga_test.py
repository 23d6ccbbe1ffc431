"""The parts of `saga test` that need no cluster."""

import asyncio
from datetime import UTC, datetime

import pytest

from saga_operator.api import testing
from saga_operator.api.runs import RunSpec, RunStatus
from saga_operator.cli.testing.probes import diff
from saga_operator.engine.decide import decide
from saga_operator.engine.facts import Facts, Run
from saga_operator.plan.catalog import Catalog
from saga_operator.runtime.runs.testing.case import Ask, Case
from tests.support.shelf import definition

NOW = datetime(2030, 1, 1, tzinfo=UTC)


@pytest.mark.parametrize("ends_meanwhile", [False, True])
def test_a_pivot_is_not_sent_even_if_the_case_ends_while_that_is_being_decided(ends_meanwhile):
    pivot = {"id": "pay", "pivot": True, "http": {"service": "bank"}}
    plan = Catalog([definition(pivot)], 16).saga("tenant", "1").plan
    case = Case("run", "tenant", testing.TestSpec(), allowed=True)

    async def deciding(state, facts):
        if ends_meanwhile:
            case.give_up("another run has ended it")
        return decide(plan, state, facts, NOW)

    facts = Facts(Run("run", "shop", "0" * 32, NOW, RunSpec(saga_name="tenant")))
    decision = asyncio.run(case.steer(Ask(plan, RunStatus(), facts, NOW, deciding)))
    assert (decision and (decision.state.phase, decision.commands)) == (("COMPENSATED", []) if ends_meanwhile else None)


def test_a_diff_is_short_and_shows_the_first_difference_however_late_it_is():
    lines = [b"row %d" % number for number in range(200_000)]
    changed = [*lines[:150_000], b"extra \xff", *reversed(lines[150_000:])]
    found = diff(b"\n".join(lines), b"\n".join(changed), "before", "after")
    assert found[:4] == ["--- before", "+++ after", " row 149998", " row 149999"] and len(found) == 41
    assert "+extra \\xff" in diff(b"a\n", b"a\nextra \xff\n", "before", "after")
    assert diff(b"a\nb", b"b\na", "before", "after")[-1].startswith("Only the order")
