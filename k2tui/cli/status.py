"""`k2tui status`: the health of an account's streams and consumers, once or continually, or as a monitor."""

import asyncio
import os
import time
from argparse import Namespace
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress

from k2tui.account.catalogue import Catalogue
from k2tui.account.health import AccountHealth
from k2tui.account.lag import LagMonitor
from k2tui.account.limits import LimitCheck, Limits
from k2tui.account.monitor import HealthMonitor, watched_targets
from k2tui.background import cancel_and_wait
from k2tui.cli import options
from k2tui.cli.output import print_json, print_text, say
from k2tui.errors import ConfigError, ServiceError
from k2tui.printable import aligned_table, printable
from k2tui.units import iso

_REDRAW_S = 1.0
_REPRINT_S = 10.0
_RELIST_S = 300.0


async def status(args: Namespace) -> int:
    started = time.monotonic()
    limits = Limits(args.max_lag, args.max_age, args.ignore or ())
    async with options.catalogue(args) as catalogue, options.resources() as resources:
        monitor = HealthMonitor(catalogue, resources, LagMonitor(catalogue, serves_reads=False))
        check = LimitCheck(limits, monitor, catalogue, resources)
        targets = await watched_targets(catalogue, args.streams)
        # A check of lag alone needs no trend, and cron may run it every minute.
        wants_trends = args.watch or args.max_lag is None or args.max_age is not None
        monitor.lag.watch(targets, None, trends=wants_trends)
        if args.watch:
            await monitor.lag.poll()
            await monitor.ask_metrics()
            return await _watch(catalogue, monitor, check, args)
        await monitor.measure()
        await check.watch_unknown_ages(spent_s=time.monotonic() - started)
    health = monitor.snapshot()
    problems = [stream.view.problem for stream in health.streams.values() if stream.view.problem]
    if problems and len(problems) == len(targets):
        raise problems[0]
    _print(health, args)
    if not targets:
        say("The account has no streams.")
        return 0
    for note in health.notes:
        say(note)
    for pattern in limits.unused_patterns(health):
        say(f"--ignore {pattern} matches no subscription.")
    breaches = check.breaches(health)
    for breach in breaches:
        say(breach)
    return 1 if breaches or problems else 0


async def _watch(catalogue: Catalogue, monitor: HealthMonitor, check: LimitCheck, args: Namespace) -> int:
    """Shows the health until it is interrupted, or a consumer does not pass the limits."""
    polling = asyncio.create_task(monitor.run())
    checking = asyncio.create_task(_first_breaches(monitor, check))
    relist_at = time.monotonic() + _RELIST_S
    async with AsyncExitStack() as stack:
        stack.push_async_callback(cancel_and_wait, polling, checking)
        if os.isatty(1) and not args.json:
            show = _redrawing(stack)
        else:
            show = _reprinting(monitor, args)
        while True:
            show(monitor.snapshot())
            if checking.done():
                break
            await asyncio.wait([polling, checking], timeout=_REDRAW_S, return_when=asyncio.FIRST_COMPLETED)
            if polling.done():
                polling.result()  # it ends only by raising
            if not args.streams and time.monotonic() > relist_at:
                relist_at = time.monotonic() + _RELIST_S
                with suppress(ServiceError, ConfigError):
                    monitor.lag.watch(await catalogue.all_targets(), None, trends=True)
    for breach in checking.result():
        say(breach)
    return 1


async def _first_breaches(monitor: HealthMonitor, check: LimitCheck) -> list[str]:
    while True:
        if not monitor.lag.is_measuring:
            watched = check.streams_in_doubt()
            await check.watch_unknown_ages()
            if any(target not in watched for target in check.streams_in_doubt()):
                continue  # another stream's age became unknown meanwhile, so watch again
            if breaches := check.breaches(monitor.snapshot()):
                return breaches
        await asyncio.sleep(_REDRAW_S)


def _redrawing(stack: AsyncExitStack) -> Callable[[AccountHealth], None]:
    from rich.console import Group
    from rich.live import Live
    from rich.text import Text

    live = stack.enter_context(Live(auto_refresh=False, redirect_stdout=False))

    def show(health: AccountHealth) -> None:
        lines = Text(_table(health), no_wrap=True, overflow="ellipsis")
        live.update(Group(lines, *(Text(printable(note), "dim") for note in health.notes)), refresh=True)

    return show


def _reprinting(monitor: HealthMonitor, args: Namespace) -> Callable[[AccountHealth], None]:
    """Returns a function that prints the whole table again, once there is news and some time has passed."""
    printed_changes = -1
    print_at = 0.0
    has_said_notes = False

    def show(health: AccountHealth) -> None:
        nonlocal printed_changes, print_at, has_said_notes
        if monitor.changes == printed_changes or time.monotonic() < print_at:
            return
        printed_changes = monitor.changes
        print_at = time.monotonic() + _REPRINT_S
        if not args.json:
            now_ms = max((stream.now_ms for stream in health.streams.values()), default=0)
            print_text(f"\n{iso(now_ms)}")
        _print(health, args)
        if health.notes and not has_said_notes:
            has_said_notes = True
            say("\n".join(health.notes))

    return show


def _print(health: AccountHealth, args: Namespace) -> None:
    if args.json:
        print_json(row.as_json() for row in health.rows(each_temporary=True))
    elif health.streams:
        print_text(_table(health))


def _table(health: AccountHealth) -> str:
    rows = [row.cells() for row in health.rows()]
    if not rows:
        return ""
    titles = [title for title in rows[0] if any(row[title] for row in rows)]
    return aligned_table([titles, *([row[title] for title in titles] for row in rows)])
