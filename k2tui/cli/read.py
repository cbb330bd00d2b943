"""`k2tui tail` and `k2tui replay`."""

import os
from argparse import Namespace
from collections.abc import Callable, Sequence
from functools import partial
from io import BytesIO
from itertools import islice
from typing import TYPE_CHECKING, Any

from k2tui.capture import encode_lines
from k2tui.cli import options, stdout
from k2tui.cli.output import print_json, print_table, say
from k2tui.cli.scan import Output, Scan
from k2tui.cli.sieve import Found, FromRecords
from k2tui.errors import K2tuiError
from k2tui.filters import Field, Filter
from k2tui.model import Decoding, Record
from k2tui.units import plural

if TYPE_CHECKING:
    from k2tui.query.tally import Tally

_TOP_VALUES = 20


async def tail(args: Namespace) -> None:
    scan = Scan(args, args.limit)
    await _read(args, scan, _printer(args, scan), replay=args.since is not None, follow=True)


async def replay(args: Namespace) -> None:
    scan = Scan(args, args.limit if args.top is None else None)
    if args.top is not None:
        await _top(args, scan)
    elif args.count:
        await _read(args, scan, Output(None, _ignore))
        await stdout.write(b"%d\n" % scan.matched)
    else:
        await _read(args, scan, _printer(args, scan))
    if scan.gaps:
        raise K2tuiError(
            f"The replay had {plural(scan.gaps, 'gap')}, so records may be missing or repeated.",
            "Run it again for an exact result.",
        )


async def _read(
    args: Namespace, scan: Scan, output: Output[Any], *, replay: bool = True, follow: bool = False
) -> None:
    if not follow and args.file:
        await stdout.while_open(scan.file(args.file, output))
        return
    async with options.run() as run, options.catalogue(args) as catalogue:
        target = await catalogue.resolve()
        await stdout.while_open(scan.stream(catalogue, run, target, output, replay=replay, follow=follow))


def _printer(args: Namespace, scan: Scan) -> Output[bytes]:
    on_terminal = stdout.is_terminal()
    render: Callable[[Sequence[Record]], bytes] = encode_lines
    if not args.json:
        from k2tui.cli.lines import TextLines

        in_colour = on_terminal and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
        decoding = scan.decoding if args.decode else None
        highlight = scan.filter if in_colour else None
        render = TextLines(headers=args.headers, decoding=decoding, highlight=highlight)

    async def write(pieces: list[bytes]) -> None:
        if any(pieces):
            with scan.progress_line.hidden(on_terminal):
                await stdout.write(*pieces)

    return Output(FromRecords(render), write, _first_lines)


def _first_lines(lines: bytes, count: int) -> bytes:
    return b"".join(islice(BytesIO(lines), count))


async def _ignore(_: object) -> None:
    pass


async def _top(args: Namespace, scan: Scan) -> None:
    """Here --limit is the number of values."""
    from k2tui.query.tally import Tally

    tally = Tally(Field.parse(args.top), scan.filter, scan.decoding)

    async def merge(parts: list[Tally]) -> None:
        for part in parts:
            tally.merge(part)

    await _read(args, scan, Output(partial(_tally, tally.field, scan.filter, scan.decoding), merge))
    ranking = tally.ranking(args.limit or _TOP_VALUES)
    if args.json:
        print_json(ranking.values)
    else:
        rows = []
        for each in ranking.values:
            matches, total = _share(each.matches, ranking.matches), _share(each.total, ranking.total)
            rows.append((each.value + "…" * each.cut, *matches, *total))
        print_table(("VALUE", "MATCHES", "OF_MATCHES", "RECORDS", "OF_ALL"), rows)
    if ranking.matches_without:
        say(f"{plural(ranking.matches_without, 'match')} had no {tally.field}.")
    if (others := ranking.distinct - len(ranking.values)) > 0:
        say(f"Not shown: {plural(others, 'rarer value')}. --limit sets how many are.")
    for caveat in ranking.caveats:
        say(caveat)


def _tally(field: Field, wanted: Filter, decoding: Decoding, found: Found) -> "Tally":
    from k2tui.query.tally import Tally

    tally = Tally(field, wanted, decoding)
    tally.add(found.block, found.rows)
    return tally


def _share(count: int, whole: int) -> tuple[str, str]:
    return str(count), f"{count / whole:.1%}"
