"""`k2tui status`: the health of an account's streams and consumers, once or continually, or as a monitor."""

import asyncio
import os
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress

from k2tui.account.catalogue import Catalogue, Target
from k2tui.account.health import AccountHealth, HealthMonitor, HealthRow
from k2tui.account.lag import LagMonitor
from k2tui.cli import options
from k2tui.cli.output import print_json, print_text, say, table
from k2tui.errors import AccessDenied, ConfigError, ServiceError
from k2tui.printable import printable
from k2tui.units import format_duration, iso

_REDRAW_S = 1.0
_REPRINT_S = 10.0
_RELIST_S = 300.0


async def status(args: Namespace) -> int:
    async with options.catalogue(args) as catalogue:
        monitor = HealthMonitor(catalogue, LagMonitor(catalogue, serves_reads=False))
        targets = await _targets(catalogue, args)
        # A check of lag alone needs no trend, and cron may run it every minute.
        wants_trends = args.watch or args.max_lag is None or args.max_age is not None
        monitor.lag.watch(targets, None, trends=wants_trends)
        pause = await monitor.lag.poll()
        await monitor.ask_metrics()
        if args.watch:
            return await _watch(catalogue, monitor, args)
        while monitor.lag.is_measuring:
            await asyncio.sleep(pause)
            pause = await monitor.lag.poll()
    health = monitor.snapshot()
    problems = [stream.view.problem for stream in health.streams.values() if stream.view.problem]
    if problems and len(problems) == len(targets):
        raise problems[0]
    _print(health, args)
    for note in health.notes if targets else ["The account has no streams."]:
        say(note)
    return 1 if _report_breaches(health, args) or problems else 0


async def _targets(catalogue: Catalogue, args: Namespace) -> list[Target]:
    if args.streams:
        return [await catalogue.describe(each) for each in await catalogue.resolve_many(args.streams)]
    try:
        return await catalogue.all_targets()
    except (AccessDenied, ConfigError) as error:
        if not (catalogue.settings.stream or catalogue.settings.endpoint):
            error.advice += "\nOr give a stream's id with -s, to see its subscriptions without their lag."
            raise
    return [await catalogue.resolve()]  # the only one that this token can find


async def _watch(catalogue: Catalogue, monitor: HealthMonitor, args: Namespace) -> int:
    """Shows the health until it is interrupted, or a limit is passed."""
    now, polling = asyncio.get_running_loop().time, asyncio.create_task(monitor.run())
    relist_at = now() + _RELIST_S
    with ExitStack() as stack:
        stack.callback(polling.cancel)
        show = _redrawing(stack) if os.isatty(1) and not args.json else _reprinting(monitor, args)
        while True:
            show(health := monitor.snapshot())
            if not monitor.lag.is_measuring and any(_breaches(health, args)):
                break
            if (await asyncio.wait([polling], timeout=_REDRAW_S))[0]:
                polling.result()
            if not args.streams and now() > relist_at:
                relist_at = now() + _RELIST_S
                with suppress(ServiceError, ConfigError):
                    monitor.lag.watch(await catalogue.all_targets(), None, trends=True)
    return int(_report_breaches(health, args))


def _redrawing(stack: ExitStack) -> Callable[[AccountHealth], None]:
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
    printed_changes, print_at, has_said_notes = -1, 0.0, False

    def show(health: AccountHealth) -> None:
        nonlocal printed_changes, print_at, has_said_notes
        if monitor.changes != printed_changes and time.monotonic() >= print_at:
            printed_changes, print_at = monitor.changes, time.monotonic() + _REPRINT_S
            if not args.json:
                print_text(f"\n{iso(max((each.now_ms for each in health.streams.values()), default=0))}")
            _print(health, args)
            if health.notes and not has_said_notes:
                has_said_notes = True
                say("\n".join(health.notes))

    return show


def _print(health: AccountHealth, args: Namespace) -> None:
    if args.json:
        print_json(map(_as_json, health.rows(each_temporary=True)))
    elif health.streams:
        print_text(_table(health))


def _table(health: AccountHealth) -> str:
    rows = [row.cells() for row in health.rows()]
    titles = [title for title in (rows[0] if rows else ()) if any(row[title] for row in rows)]
    return table([titles, *([row[title] for title in titles] for row in rows)])


def _as_json(row: HealthRow) -> dict[str, object]:
    only, stream = row.only, row.stream
    return {
        "stream": stream.target.name,
        "subscription": only and only.subscription.name,
        "lag": only and only.lag,
        "age_ms": only and only.age_ms,
        "age_from": only and only.age_basis and only.age_basis.name.lower(),
        "expires_in_ms": only and only.expires_in_ms,
        "trend": only and only.trend.direction.name.lower(),
        "temporary": only and only.is_temporary,
        "may_be_leaked": only and only.may_be_leaked,
        "public": stream.target.stream and stream.target.stream.is_public,
        "measured_ms": stream.view.measured_ms,
        "error": stream.view.problem and stream.view.problem.message,
    }


def _report_breaches(health: AccountHealth, args: Namespace) -> bool:
    breaches = list(_breaches(health, args))
    for breach in breaches:
        say(breach)
    return bool(breaches)


def _breaches(health: AccountHealth, args: Namespace) -> Iterator[str]:
    """Yields a line for each consumer that is over a limit, or cannot be shown to be within it."""
    if args.max_lag is None and args.max_age is None:
        return
    for row in health.rows():
        stream, only = row.stream, row.only
        if row.is_first and stream.view.problem:
            yield f"{stream.target.name}: its subscriptions could not be listed."
        if only is None or only.is_temporary:
            continue
        name = f"{stream.target.name}/{only.subscription.name}"
        if only.lag is None:
            yield f"{name}: its lag is unknown."
            continue
        if args.max_lag is not None and only.lag > args.max_lag:
            yield f"{name}: its lag is {only.lag:,}, over {args.max_lag:,}."
        if args.max_age is not None and only.age_ms is None:
            yield f"{name}: the age of its {only.lag:,} unread is unknown."
        elif args.max_age is not None and only.age_ms is not None and only.age_ms > args.max_age:
            yield f"{name}: it is {only.behind} behind, over {format_duration(args.max_age / 1000)}."
