"""Slots and tokens, on a clock that jumps."""

import asyncio
import json
import random
from itertools import pairwise
from types import SimpleNamespace

import pytest

from saga_operator.api.connections import OAuth2
from saga_operator.executors.http.driver.targets import Credentials
from saga_operator.executors.http.driver.tokens import Client, Tokens
from saga_operator.executors.slots import Limit, Slots
from saga_operator.runtime.store.guards import GuardError
from tests.sim.clock import elapsed, simulate


@pytest.mark.parametrize(("gap", "at_once"), [(0.001, 64), (0.04, 64), (0.04, 2), (60, 64), (0, 3)])
def test_requests_leave_evenly_and_few_hold_a_slot_before_their_time(gap, at_once):
    slots, limit, chance = Slots(), Limit("space", "s", at_once, gap), random.Random(1)
    left, held, flying, most = [], [], set(), []

    async def request(number):
        async with slots.turn(limit) as holder:
            given = elapsed()
            # Storing the attempt.
            await asyncio.sleep(chance.uniform(0, 0.03))
            await slots.depart(holder)
            left.append(elapsed())
            held.append(elapsed() - given)
            flying.add(number)
            most.append(len(flying))
            await asyncio.sleep(0.02)
            flying.remove(number)

    async def main():
        await asyncio.gather(*map(request, range(200)))
        # The gap is kept although nobody was left in line.
        await request(200)
        await asyncio.sleep(gap + 1)

    simulate(main())
    assert min(later - earlier for earlier, later in pairwise(left)) >= gap - 1e-5
    assert (max(most) <= at_once, max(held) < 0.3, slots._services) == (True, True, {})
    if at_once == 64:
        assert left[-1] <= 200 * gap + 0.1


def test_one_that_gives_up_its_turn_uses_none_of_the_rate():
    async def main():
        slots, limit, woken = Slots(), Limit("space", "s", 64, 3600), []
        assert [slots.take(name, limit, lambda name=name: woken.append(name)) for name in "abc"] == [True, False, False]
        slots.leave("a")
        assert woken == ["b"]

    simulate(main())


class Issuer:
    """Answers a second after it is asked."""

    def __init__(self, status=200, **body):
        self.status, self.body, self.asked = status, body, []
        spec = OAuth2(token_url="http://idp", client_id="i", client_secret={"name": "s", "key": "k"})
        self.tokens = Tokens(Client(spec, None, Credentials(None, {}, []), "i", "s"), self, lambda: None)

    async def exchange(self, *_):
        self.asked.append(elapsed())
        await asyncio.sleep(1)
        body = {"access_token": f"t{len(self.asked)}"} | self.body
        return SimpleNamespace(head=SimpleNamespace(status=self.status), body=json.dumps(body).encode())

    async def at(self, time):
        await asyncio.sleep(time - elapsed())
        return (await self.tokens.get()).text


def test_a_token_is_renewed_early_with_nobody_waiting_and_serves_while_that_fails():
    async def main():
        issuer = Issuer(expires_in=100)
        assert [await issuer.at(time) for time in (0, 74, 76, 76.5, 78)] == ["t1", "t1", "t1", "t1", "t2"]
        issuer.status = 503
        assert [await issuer.at(time) for time in (152, 154, 170)] == ["t2"] * 3
        with pytest.raises(GuardError, match="HTTP 503"):
            await issuer.at(172)
        assert issuer.asked == [0, 76, 152, 170]

    simulate(main())


@pytest.mark.parametrize(("status", "requests"), [(200, 1), (401, 9)])
def test_an_idle_connection_stops_asking_for_tokens(status, requests):
    async def main():
        issuer = Issuer(status)
        for _ in range(1440):
            issuer.tokens.probe()
            await asyncio.sleep(60)
        assert len(issuer.asked) == requests

    simulate(main())


@pytest.mark.parametrize(
    ("status", "body", "said"),
    [
        (400, {"error": "hunter2"}, "token_url answered HTTP 400"),
        (400, {"error": {"a": 1}}, "token_url answered HTTP 400"),
        (200, {"access_token": "a\r\nb: c"}, "token_url answered HTTP 200: no access_token"),
        (200, {"access_token": None, "error": "invalid_scope"}, "token_url answered HTTP 200: invalid_scope"),
    ],
)
def test_an_answer_with_no_usable_token_is_not_quoted(status, body, said):
    async def main():
        with pytest.raises(GuardError) as raised:
            await Issuer(status, **body).at(0)
        assert str(raised.value) == said

    simulate(main())
