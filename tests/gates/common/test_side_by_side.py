import asyncio

import pytest

from gates.common.side_by_side import Seats, SideBySide

pytestmark = pytest.mark.timeout(30)


async def test_items_keep_their_order_while_no_seat_idles():
    last_began, running, most = asyncio.Event(), set(), []

    async def series(name):
        running.add(name)
        most.append(len(running))
        if name == "a":  # it ends only after a series of the next gate has begun
            await last_began.wait()
        if name == "d":
            last_began.set()
        yield name
        running.remove(name)

    seats = Seats(2)
    gates = [SideBySide(map(series, names), seats) for names in ("abc", "d")]

    assert [item for gate in gates async for item in gate.items()] == list("abcd")
    assert max(most) == 2


async def test_a_failure_comes_in_its_turn_and_ends_the_rest():
    cancelled = []

    async def series(number):
        if number == 1:
            raise ValueError("broken")
        yield number
        try:
            if number:
                await asyncio.Event().wait()
        finally:
            cancelled.append(number)

    items = SideBySide(map(series, range(3)), Seats(3)).items()

    assert await anext(items) == 0
    with pytest.raises(ValueError, match="broken"):
        await anext(items)
    assert cancelled == [0, 2]
