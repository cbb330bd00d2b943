"""`k2tui redrive`: gathers the matching dead letters, shows who will receive them, and sends them."""

import asyncio
import shlex
from argparse import Namespace
from collections.abc import Iterable

from k2tui.account.redrive import Redrive, RedriveOptions, filter_choice, window_caveat
from k2tui.capture import Block
from k2tui.cli import options, stdin
from k2tui.cli.output import print_json, say
from k2tui.cli.progress import ProgressLine
from k2tui.config import Paths
from k2tui.errors import FileError, K2tuiError
from k2tui.query.arrivals import Pack, PackedRecords
from k2tui.scanning.scan import Scan
from k2tui.units import plural


async def redrive(args: Namespace) -> None:
    scan = Scan(options.request(args), ProgressLine())
    async with options.resources() as resources, options.catalogue(args) as catalogue:
        if not args.dry_run:  # before the download, which is billed
            catalogue.require_writable("send records")
            if not args.yes:
                stdin.require_terminal("send the records", "See them with --dry-run, and confirm with --yes.")
        # Beside a file, only -s itself says where the letters are from: a default stream would be a guess.
        source = await catalogue.resolve() if args.stream or not args.file else None
        destination = await catalogue.describe(await catalogue.resolve(args.to))
        redrive_options = RedriveOptions(
            args.keep_ids, args.again, args.rate, frozenset(args.drop_header), args.force
        )
        ledger = Paths.default().ledger
        chosen = Redrive(
            catalogue, resources, ledger, source, destination, redrive_options, from_file=bool(args.file)
        )
        chosen.masking = scan.request.decoding.masking
        with chosen:
            caveat = ""
            if source and not args.file:
                await scan.open_streams(catalogue, resources, [source])
                await _gather(scan, chosen)
                caveat = window_caveat(scan.window & scan.filter.window, source, catalogue.clock.now_ms())
            else:
                try:
                    await scan.open_files(resources, [args.file], saved_only=True)
                    await _gather(scan, chosen)
                except FileError as error:
                    raise FileError(error.message, f"{error.advice} Nothing was sent.") from None
            if args.through and chosen.count:
                await chosen.mend(args.through)
            try:
                await _preview(chosen, _filter_text(scan), caveat, args)
                await _send(chosen, args)
            finally:
                if args.json:
                    print_json([_as_json(chosen, args)])


async def _gather(scan: Scan, chosen: Redrive) -> None:
    async def add(parts: Iterable[PackedRecords]) -> None:
        for part in parts:
            for packed in part.blocks:
                await chosen.add(Block.unpack(packed.data).records)

    # Batches stay packed until their turn, since one of records with many headers takes 40 MB.
    await scan.each(Pack(), add)
    if scan.shortfall:
        raise K2tuiError(scan.shortfall, "Nothing was sent. Run it again.")


def _filter_text(scan: Scan) -> str:
    """Returns the filter in words, with the --grep and --header options that narrow it."""
    words = []
    grep, headers = scan.request.exact_terms
    for text in grep:
        words += ["--grep", text]
    for name, value in headers:
        words += ["--header", f"{name}={value}"]
    return f"{scan.filter.expanded} {shlex.join(words)}".strip()


async def _preview(chosen: Redrive, filter_text: str, caveat: str, args: Namespace) -> None:
    if chosen.count:
        say(await chosen.preview(filter_choice(filter_text)))
    elif chosen.sent_before:
        say(f"{chosen.all_sent_before()} To send them once more, add --again.")
    else:
        where = chosen.source.name if chosen.source and not args.file else "the file"
        say(f"No record of {where} matches, so nothing was sent.")
    if caveat:
        say(caveat)


async def _send(chosen: Redrive, args: Namespace) -> None:
    if not chosen.count:
        return
    if args.dry_run:
        say("This was a dry run, so nothing was sent.")
        return
    if not args.yes:
        await stdin.confirm(f"send {plural(chosen.count, 'record')} to {chosen.destination.name}")
    progress = ProgressLine()
    try:
        await chosen.send(lambda stored: progress.show(f"{stored:,} of {chosen.count:,} stored"), say)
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
