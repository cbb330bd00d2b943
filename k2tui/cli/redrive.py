"""`k2tui redrive`: gathers the matching dead letters, shows who will receive them, and sends them."""

import asyncio
from argparse import Namespace
from collections.abc import Iterable
from functools import partial
from itertools import chain

from k2tui.account.redrive import Redrive
from k2tui.capture import Block, PackedBlock, pack
from k2tui.cli import options, stdin
from k2tui.cli.output import say
from k2tui.cli.progress import ProgressLine
from k2tui.cli.scan import Output, Scan
from k2tui.cli.sieve import FromRecords
from k2tui.errors import K2tuiError
from k2tui.units import plural


async def redrive(args: Namespace) -> None:
    scan = Scan(args)
    async with options.run() as resources, options.catalogue(args) as catalogue:
        if not args.dry_run:  # before the download, which is billed
            catalogue.require_writable("send records")
            if not args.yes:
                stdin.require_terminal("send the records", "See them with --dry-run, and confirm with --yes.")
        source = await catalogue.resolve()
        destination = await catalogue.describe(await catalogue.resolve(args.to))
        with Redrive(catalogue, resources, destination, keep_ids=args.keep_ids, rate=args.rate) as chosen:
            # Packed while they wait their turn: a batch of records with many headers takes 40 MB.
            output = Output(FromRecords(pack), partial(_add, chosen))
            await scan.stream(catalogue, resources, source, output)
            if scan.gaps:
                raise K2tuiError(
                    f"The read had {plural(scan.gaps, 'gap')}, so records may be missing or repeated.",
                    "Nothing was sent. Run it again.",
                )
            if not chosen.count:
                say(f"No record of {source.name} matches, so nothing was sent.")
                return
            say(await chosen.preview(source))
            if args.dry_run:
                say("This was a dry run, so nothing was sent.")
                return
            if not args.yes:
                await stdin.confirm(f"send {plural(chosen.count, 'record')} to {destination.name}")
            await _send(chosen, scan.progress_line)
            say(f"Sent {plural(chosen.count, 'record')} to {destination.name}. {source.name} still has them.")


async def _add(chosen: Redrive, parts: Iterable[list[PackedBlock]]) -> None:
    for packed in chain(*parts):
        await chosen.add(Block.unpack(packed.data).records)


async def _send(chosen: Redrive, progress: ProgressLine) -> None:
    try:
        await chosen.send(lambda stored: progress.show(f"{stored:,} of {chosen.count:,} stored"))
    except asyncio.CancelledError:
        progress.say(f"Interrupted.\n{chosen.account()}")
        raise
    finally:
        progress.erase()
