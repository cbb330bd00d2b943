from tests.tui.harness import screen_text, type_text, until
from tests.tui.running import REPLAY, running, settings_for, settled


async def test_it(k2):
    k2.add_stream("orders", [(k2.now_ms() - 1000, b'{"n":%d}' % n, {"kind": "a"}) for n in range(100)])
    async with running(settings_for(k2, "orders"), plan=REPLAY) as pilot:
        await settled(pilot)
        await type_text(pilot, "/n=7")
        await until(pilot, "1 of 100")
        await pilot.press("enter", "enter")
        print(screen_text(pilot.app))
