"""`k2tui tail` and `k2tui replay`."""

import os
import re
import stat
from argparse import Namespace

from msgspec.structs import asdict

from k2tui.cli import stdout
from k2tui.cli.output import print_json, print_table, say, table
from k2tui.cli.scan import Scan
from k2tui.errors import UsageError
from k2tui.filters import Field
from k2tui.printable import shortened
from k2tui.query import Count, Fields, Ranking, TopValues
from k2tui.query.base import unsearched_note
from k2tui.query.distribution import Summaries, summary_table
from k2tui.query.fields import MOST_FIELDS
from k2tui.query.formats import ContentLines, CsvLines, DecodedLines, LineFormat, SavedLines
from k2tui.query.top import TopValuesOfEach
from k2tui.units import iso, plural

_TOP_VALUES = 20
_EXAMPLES, _LONGEST_EXAMPLE = 3, 24
_COLUMN = re.compile(r'(?:"(?:[^"\\]|\\.)*"|[^,])+')  # a comma may stand in a quoted name


async def tail(args: Namespace) -> None:
    await _print(args, Scan(args, follow=True, limit=args.limit))


async def replay(args: Namespace) -> None:
    question = _top if args.top else _describe if args.describe else _count if args.count else None
    if args.explain or args.patterns is not None:
        from k2tui.cli.causes import print_explanation, print_patterns

        question = print_explanation if args.explain else print_patterns
    if not question:
        await _print(args, Scan(args, limit=args.limit))
        return
    if args.columns or output_form(args) not in ("text", "json"):
        raise UsageError("That answer is printed only as text or as JSON.", "Leave out --columns and -o.")
    args.json = output_form(args) == "json"
    scan = Scan(args, limit=args.limit if args.count else None)
    await question(args, scan)
    scan.finish()


def output_form(args: Namespace) -> str:
    if args.json and args.output not in (None, "json"):
        raise UsageError(f"--json cannot be used with -o {args.output}.", "--json is the same as -o json.")
    return args.output or ("json" if args.json else "text")


async def _print(args: Namespace, scan: Scan) -> None:
    on_terminal = stdout.is_terminal()

    async def write(pieces: list[bytes]) -> None:
        if any(pieces):
            with scan.progress_line.hidden(on_terminal):
                await stdout.write(*pieces)

    form = _line_format(args, scan)
    async with scan.opened():
        await stdout.while_open(scan.print(form, write))
    scan.finish()


def _line_format(args: Namespace, scan: Scan) -> LineFormat:
    output = output_form(args)
    columns = [Field.parse(name) for text in args.columns for name in _COLUMN.findall(text) or [text]]
    if output == "csv":
        is_file = stat.S_ISREG(os.fstat(1).st_mode)  # for a spreadsheet; a script would trip over the mark
        return CsvLines(columns=columns, content=not columns, byte_order_mark=is_file)
    if output == "text":
        from k2tui.cli.lines import TextLines

        is_plain = not stdout.is_terminal() or os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
        highlight = None if is_plain else scan.filter
        return TextLines(headers=args.headers, columns=columns, decode=bool(args.decode), highlight=highlight)
    if columns:
        raise UsageError(f"--columns cannot be used with -o {output}.", "It shapes text lines and CSV.")
    formats: dict[str, LineFormat] = {
        "json": SavedLines(),
        "decoded": DecodedLines(),
        "content": ContentLines(),
    }
    return formats[output]


async def _count(args: Namespace, scan: Scan) -> None:
    async with scan.opened():
        await stdout.while_open(scan.answer(Count()))
    if args.json:
        print_json([{"count": scan.matched, "records": scan.searched, "unsearched": scan.unsearched}])
    else:
        await stdout.write(b"%d\n" % scan.matched)


async def _top(args: Namespace, scan: Scan) -> None:
    """Here --limit is the number of values."""
    fields = list(dict.fromkeys(map(Field.parse, args.top)))
    async with scan.opened():
        query = TopValuesOfEach(tuple(TopValues(field, scan.filter) for field in fields))
        counts = await stdout.while_open(scan.answer(query))
    for field, each in zip(fields, counts, strict=True):
        if field != fields[0] and not args.json:
            await stdout.write(b"\n")
        ranking, numbers = each.ranking(args.limit or _TOP_VALUES), each.distributions
        summaries = {name: distribution.summary() for name, distribution in numbers.items()}
        if args.json:
            _print_json_ranking({"field": str(field)} if len(fields) > 1 else {}, ranking, summaries)
        else:
            _print_ranking(str(field) if len(fields) > 1 else "VALUE", ranking, summaries)
        notes = []
        if ranking.matches_without:
            notes.append(f"{plural(ranking.matches_without, 'match')} had no {field}.")
        if (others := ranking.distinct - len(ranking.values)) > 0:
            notes.append(f"Not shown: {plural(others, 'rarer value')}. --limit sets how many are.")
        for note in (*notes, *ranking.caveats, *(numbers["all"].caveats if numbers else ())):
            if note != unsearched_note(scan.unsearched):  # the scan has said that
                say(note)


def _print_json_ranking(label: dict[str, str], ranking: Ranking, summaries: Summaries) -> None:
    unit = {"unit": ranking.unit} if ranking.unit == "element" else {}
    lines = [label | asdict(value) | unit for value in ranking.values]
    if summaries and lines:  # on the first line, so that every line is still a value
        figures = {name: summary.as_json() if summary else None for name, summary in summaries.items()}
        lines[0]["distribution"] = {"matches": figures["all"]} | figures
    print_json(lines)


def _print_ranking(title: str, ranking: Ranking, summaries: Summaries) -> None:
    rows = [
        (
            each.value + "…" * each.cut,
            *(str(each.matches), f"{each.matches / ranking.matches:.1%}"),
            *(str(each.total), f"{each.total / ranking.total:.1%}"),
        )
        for each in ranking.values
    ]
    print_table((title, "MATCHES", "OF_MATCHES", f"{ranking.unit.upper()}S", "OF_ALL"), rows)
    if summaries:  # on stderr, so that stdout is one table whatever the values are
        say("\n" + table([cell.replace(",", "") for cell in row] for row in summary_table(summaries)))


async def _describe(args: Namespace, scan: Scan) -> None:
    """Here --limit is the number of examples."""
    async with scan.opened():
        found = (await stdout.while_open(scan.answer(Fields()))).listing()
    most = args.limit or _EXAMPLES
    if args.json:
        print_json(
            {
                "field": str(each.field),
                "types": each.types,
                "share": each.share,
                "first_ms": each.first_ms,
                "last_ms": each.last_ms,
                "examples": each.values[:most],
            }
            for each in found.fields
        )
    else:
        rows = [
            (
                str(each.field),
                ",".join(each.types),
                _share(each.share),
                *("-" if time is None else iso(time) for time in (each.first_ms, each.last_ms)),
                ", ".join(shortened(value, _LONGEST_EXAMPLE) for value in each.values[:most]),
            )
            for each in found.fields
        ]
        print_table(("FIELD", "TYPES", "SHARE", "FIRST", "LAST", "EXAMPLES"), rows)
    if found.crowded:
        say(f"There are more fields than these, which are the {MOST_FIELDS} commonest.")
    if found.unsearched > scan.unsearched:
        say(unsearched_note(found.unsearched))


def _share(share: float) -> str:
    """Never rounds a field that some records have, or some lack, to none or all."""
    return "<0.1%" if 0 < share < 0.001 else ">99.9%" if 0.999 < share < 1 else f"{share:.1%}"
