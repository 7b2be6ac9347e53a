import asyncio

import pytest

from gates.common.side_by_side import ConcurrencyLimit, SideBySide

pytestmark = pytest.mark.timeout(30)


async def test_items_keep_their_order_while_the_limit_stays_filled():
    last_began, running, most = asyncio.Event(), set(), []

    async def job(name):
        running.add(name)
        most.append(len(running))
        if name == "a":  # it ends only after a job of the next gate has begun
            await last_began.wait()
        if name == "d":
            last_began.set()
        running.remove(name)
        return name

    limit = ConcurrencyLimit(2)
    gates = [SideBySide(map(job, names), limit) for names in ("abc", "d")]

    assert [item for gate in gates async for item in gate.items()] == list("abcd")
    assert max(most) == 2


async def test_a_failure_comes_in_its_turn_and_ends_the_rest():
    ended = []

    async def job(number):
        if number == 1:
            raise ValueError("broken")
        try:
            if number:
                await asyncio.Event().wait()
        finally:
            ended.append(number)
        return number

    items = SideBySide(map(job, range(3)), ConcurrencyLimit(3)).items()

    assert await anext(items) == 0
    with pytest.raises(ValueError, match="broken"):
        await anext(items)
    assert ended == [0, 2]
