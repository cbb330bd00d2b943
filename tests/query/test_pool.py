import asyncio
import ipaddress
import os
import re
import signal
import subprocess
import sys
import time

import psutil
import pytest

from k2tui.cli.lifecycle import crash_report
from k2tui.errors import SearchError, UsageError
from k2tui.query import Workers, arrivals
from k2tui.units import parse_size
from tests.support.waiting import DEADLINE, eventually, has_ended, wait_until

pytestmark = pytest.mark.own_workers

ORPHANER = """
import asyncio, os, sys
from k2tui.query import Workers

async def main():
    async with Workers() as workers:
        print(await workers.run(os.getpid), await workers.scan(os.getpid), flush=True)
        await workers.scan(exec, f"open({sys.argv[1]!r}, 'w').close()\\nwhile True: pass")

asyncio.run(main())
"""
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX processes")


async def test_a_worker_is_a_new_program_that_has_no_token(monkeypatch):
    monkeypatch.setenv("CLOUDFLARE_API_TOKEN", "secret")
    async with Workers() as workers:
        assert await workers.run(eval, "'pytest' in __import__('sys').modules") is False
        assert await workers.run(os.getenv, "CLOUDFLARE_API_TOKEN") is None
        pid = await workers.run(os.getpid)
    assert not psutil.pid_exists(pid)


@posix
async def test_a_worker_has_low_priority_and_misses_the_terminals_signals(workers):
    assert await workers.run(os.nice, 0) == min(os.nice(0) + 10, 19)
    assert await workers.run(os.getpgrp) != os.getpgrp()


async def test_an_error_comes_back_whole(workers):
    with pytest.raises(UsageError) as caught:
        await workers.run(parse_size, "much")
    assert caught.value.advice.startswith("Give bytes")


async def test_a_call_that_prints_garbles_nothing(workers):
    await workers.run(os.write, 1, b"noise")
    assert await workers.run(bytes, 3_000_000) == bytes(3_000_000)


async def test_a_worker_that_dies_is_reported_and_replaced(workers):
    with pytest.raises(SearchError, match=r"died \(exit status 7\)"):
        await workers.run(os._exit, 7)
    assert await workers.run(abs, -1) == 1


async def test_cancelling_a_call_that_never_ends_frees_its_worker(workers, tmp_path):
    process = psutil.Process(await workers.scan(os.getpid))
    started = tmp_path / "started"
    endless = asyncio.create_task(
        workers.scan(exec, f"open({str(started)!r}, 'w').close(); sum(range(10**18))")
    )
    await eventually(started.exists)
    endless.cancel()
    await eventually(lambda: has_ended(process))
    assert await workers.scan(abs, -1) == 1


async def test_scans_cannot_keep_records_from_coming_in():
    async with Workers() as workers:
        scans = [asyncio.create_task(workers.scan(time.sleep, 1000)) for _ in range(10)]
        await asyncio.sleep(0)
        assert await workers.run(abs, -1) == 1
    outcomes = await asyncio.gather(*scans, return_exceptions=True)
    assert all(isinstance(each, SearchError | asyncio.CancelledError) for each in outcomes)


@posix
def test_no_worker_outlives_a_parent_that_is_killed(tmp_path):
    busy = tmp_path / "busy"
    with subprocess.Popen([sys.executable, "-c", ORPHANER, busy], stdout=subprocess.PIPE) as parent:
        try:
            idle, scanning = (psutil.Process(int(pid)) for pid in parent.stdout.readline().split())
            wait_until(busy.exists)
            assert not has_ended(idle)
        finally:
            parent.send_signal(signal.SIGKILL)
    wait_until(lambda: has_ended(idle) and has_ended(scanning))


async def test_a_call_whose_worker_dies_is_tried_again(workers, tmp_path):
    marker = repr(str(tmp_path / "died"))
    source = f"import os\nif not os.path.exists({marker}): os.mkdir({marker}); os._exit(9)"
    assert await workers.run(exec, source) is None
    assert (tmp_path / "died").exists()


@posix
async def test_a_crash_is_reported_with_its_place_but_with_nothing_that_the_worker_printed(workers):
    no_core_file = "import os, resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0))"
    source = f"{no_core_file}; os.write(2, b'a record\\n'); os.abort()"
    with pytest.raises(SearchError, match=r"(?s)Fatal Python error: Aborted.*worker\.py") as caught:
        await workers.run(exec, source)
    assert "a record" not in str(caught.value)


async def test_a_call_that_never_returns_is_noticed_and_stopped():
    async with Workers(shared=0, patience=0.2) as workers:
        with pytest.raises(SearchError, match="did not answer"):
            await workers.scan(time.sleep, 1000)
        workers._patience = DEADLINE
        assert await asyncio.wait_for(workers.scan(abs, -1), DEADLINE) == 1


async def test_a_cancelled_call_gives_its_worker_back_whether_or_not_it_had_begun():
    async with Workers(shared=0) as workers:
        running, waiting = (asyncio.create_task(workers.scan(time.sleep, 1000)) for _ in range(2))
        await asyncio.sleep(0)
        waiting.cancel()
        running.cancel()
        assert await asyncio.wait_for(workers.scan(abs, -1), DEADLINE) == 1


async def test_a_command_does_not_run_far_ahead_of_a_worker_that_is_slow(monkeypatch):
    monkeypatch.setattr(arrivals.Offload, "_is_busy", lambda self: True)
    monkeypatch.setattr(arrivals, "_MOST_OVERTAKING_BYTES", 20)
    forever = bytearray(b"import time; time.sleep(1000)")
    async with arrivals.Offload() as offload:
        await offload.run(len, forever)
        await offload._starting
        slow = [asyncio.create_task(offload.run(exec, forever)) for _ in range(offload.most_sent)]
        later = [asyncio.create_task(offload.run(len, bytearray(10))) for _ in range(3)]
        await asyncio.wait(later[:2])
        assert not later[2].done()
        for each in slow:
            each.cancel()
        assert await later[2] == 10


def test_a_call_left_behind_by_one_event_loop_does_not_hold_up_the_next():
    async def leave_one():
        task = asyncio.create_task(workers.scan(time.sleep, 1000))
        await asyncio.sleep(0)
        assert not task.done()

    workers = Workers(shared=0)
    try:
        asyncio.run(leave_one())
        assert asyncio.run(asyncio.wait_for(workers.scan(abs, -1), DEADLINE)) == 1
    finally:
        workers.close()


def test_scans_can_use_every_core(monkeypatch):
    monkeypatch.setattr("k2tui.query.pool.usable_cores", lambda: 24)
    assert Workers().width == 24


async def test_an_answer_that_cannot_be_sent_back_is_reported_as_a_bug(workers):
    with pytest.raises(SearchError, match=r"(?s)This is a bug.*in main\nTypeError$"):
        await workers.run(eval, "(each for each in ())")


async def test_a_crash_report_shows_where_in_the_worker_an_error_was_raised(workers):
    with pytest.raises(ValueError, match="secret") as caught:
        await workers.run(ipaddress.ip_address, "sec" + "ret")
    assert re.search(r"(?s)In a worker process:.*in ip_address", crash_report(caught.value))
    assert "secret" not in crash_report(caught.value)
