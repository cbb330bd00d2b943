"""`k2tui redrive`: gathers the matching dead letters, shows who will receive them, and sends them."""

import asyncio
from argparse import Namespace
from collections.abc import Iterable
from functools import partial

from k2tui.account.redrive import Redrive, RedriveOptions, window_caveat
from k2tui.capture import Block
from k2tui.cli import options, stdin
from k2tui.cli.output import print_json, say
from k2tui.cli.progress import ProgressLine
from k2tui.cli.scan import Scan
from k2tui.config import Paths
from k2tui.errors import FileError, K2tuiError
from k2tui.query.arrivals import Pack, PackedRecords
from k2tui.units import plural


async def redrive(args: Namespace) -> None:
    scan = Scan(args)
    async with options.resources() as resources, options.catalogue(args) as catalogue:
        if not args.dry_run:  # before the download, which is billed
            catalogue.require_writable("send records")
            if not args.yes:
                stdin.require_terminal("send the records", "See them with --dry-run, and confirm with --yes.")
        # Beside a file, only -s itself says where the letters are from: a default stream would be a guess.
        source = await catalogue.resolve() if args.stream or not args.file else None
        destination = await catalogue.describe(await catalogue.resolve(args.to))
        wishes = RedriveOptions(args.keep_ids, args.again, args.rate, frozenset(args.drop_header))
        with Redrive(catalogue, resources, Paths.default().ledger, source, destination, wishes) as chosen:
            # Packed while they wait their turn: a batch of records with many headers takes 40 MB.
            gather = partial(scan.each, Pack(), partial(_add, chosen))
            caveat = ""
            if source and not args.file:
                await scan.open_streams(catalogue, resources, [source])
                await gather()
                if scan.shortfall:
                    raise K2tuiError(scan.shortfall, "Nothing was sent. Run it again.")
                caveat = window_caveat(scan.window & scan.filter.window, source, catalogue.clock.now_ms())
            else:
                try:
                    await scan.open_files(resources, [args.file], saved_only=True)
                    await gather()
                except FileError as error:
                    raise FileError(error.message, f"{error.advice} Nothing was sent.") from None
            try:
                await _preview_and_send(chosen, caveat, args)
            finally:
                if args.json:
                    print_json([_as_json(chosen, args)])


async def _add(chosen: Redrive, parts: Iterable[PackedRecords]) -> None:
    for packed in (block for part in parts for block in part.blocks):
        await chosen.add_block(Block.unpack(packed.data))


async def _preview_and_send(chosen: Redrive, caveat: str, args: Namespace) -> None:
    name = chosen.destination.name
    if chosen.count:
        say(await chosen.preview())
    elif chosen.sent_before:
        say(f"{chosen.all_sent_before()} To send them once more, add --again.")
    else:
        where = chosen.source.name if chosen.source and not args.file else "the file"
        say(f"No record of {where} matches, so nothing was sent.")
    if caveat:
        say(caveat)
    if not chosen.count:
        return
    if args.dry_run:
        say("This was a dry run, so nothing was sent.")
        return
    if not args.yes:
        await stdin.confirm(f"send {plural(chosen.count, 'record')} to {name}")
    progress = ProgressLine()
    try:
        await chosen.send(
            lambda stored: progress.show(f"{stored:,} of {chosen.count:,} stored"),
            lambda: say(f"Waiting for another redrive to {name} to end…"),
        )
    except asyncio.CancelledError:
        progress.say(f"Interrupted.\n{chosen.stop_report()}")
        raise
    finally:
        progress.erase()
    say(chosen.outcome() + (f" {chosen.source.name} still has them." if chosen.source else ""))


def _as_json(chosen: Redrive, args: Namespace) -> dict[str, object]:
    return {
        "stream": chosen.source and chosen.source.name,
        "to": chosen.destination.name,
        "dry_run": args.dry_run,
        "to_send": chosen.count,
        "left_out": chosen.left_out,
        "in_doubt_before": chosen.in_doubt_before.count,
        **chosen.receipt.as_json(more=chosen.has_unsent),
    }
