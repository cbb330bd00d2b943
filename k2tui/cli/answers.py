"""What `k2tui replay` prints in place of records: --count, --top, --describe, --explain and --patterns."""

from argparse import Namespace
from collections.abc import Iterable

from msgspec.structs import asdict

from k2tui.capture import NO_TIME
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
from k2tui.query.top import TopStreams, TopValuesOfEach
from k2tui.units import format_share, iso, plural, sparkline

_TOP_VALUES = 20
_EXAMPLES, _LONGEST_EXAMPLE = 3, 24
_PATTERNS, _BARS = 50, 16
_STREAM = Field.parse("stream")


async def print_count(args: Namespace, scan: Scan) -> None:
    async with scan.opened():
        await scan.answer(Count())
    if args.json:
        print_json([{"count": scan.matched, "records": scan.searched, "unsearched": scan.unsearched}])
    else:
        await stdout.write(b"%d\n" % scan.matched)


async def print_top_values(args: Namespace, scan: Scan) -> None:
    """Here --limit is the number of values. Where records name their streams, `stream` is that name."""
    fields = list(dict.fromkeys(map(Field.parse, args.top)))
    async with scan.opened():
        queries = [
            (TopStreams if field == _STREAM and scan.names_streams else TopValues)(field, scan.filter)
            for field in fields
        ]
        counts = await scan.answer(TopValuesOfEach(queries))
    for field, each in zip(fields, counts, strict=True):
        if field != fields[0] and not args.json:
            await stdout.write(b"\n")
        ranking, numbers = each.ranking(args.limit or _TOP_VALUES), each.distributions
        summaries = {name: distribution.summary() for name, distribution in numbers.items()}
        if args.json:
            _print_json_ranking({"field": str(field)} if len(fields) > 1 else {}, ranking, summaries)
        else:
            _print_ranking(str(field) if len(fields) > 1 else "VALUE", ranking, summaries)
        _say_left_out(field, ranking.matches_without, ranking.distinct - len(ranking.values), "value")
        _say_caveats(scan, [*ranking.caveats, *(numbers["all"].caveats if numbers else ())])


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
            *(str(each.matches), format_share(each.matches / ranking.matches)),
            *(str(each.total), format_share(each.total / ranking.total)),
        )
        for each in ranking.values
    ]
    print_table((title, "MATCHES", "OF_MATCHES", f"{ranking.unit.upper()}S", "OF_ALL"), rows)
    if summaries:  # on stderr, so that stdout is one table whatever the values are
        say("\n" + table([cell.replace(",", "") for cell in row] for row in summary_table(summaries)))


async def print_fields(args: Namespace, scan: Scan) -> None:
    """Here --limit is the number of examples."""
    async with scan.opened():
        found = (await scan.answer(Fields())).listing()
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
                format_share(each.share),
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


async def print_explanation(args: Namespace, scan: Scan) -> None:
    """Here --limit is the number of findings."""
    from k2tui.query.explain import contrast, explain

    if scan.filter.is_empty:
        raise UsageError(
            "--explain compares the matches with the rest, so it needs a filter.",
            "Add one for what went wrong (-f 'status>=500'), or for a time (-f since:10:00).",
        )
    async with scan.opened():
        sides = await scan.answer(contrast(scan.filter))
    explanation = explain(sides, scan.filter)
    findings = explanation.findings[: args.limit]
    if args.json:
        print_json(
            {
                "filter": each.filter,
                "matches": each.matches,
                "rest": each.rest,
                "goes_with": each.goes_with or None,
                "symptom": each.is_symptom,
            }
            for each in findings
        )
    elif findings:
        rows = [
            (
                format_share(each.matches),
                format_share(each.rest),
                each.filter,
                "symptom" if each.is_symptom else each.goes_with and f"goes with {each.goes_with}",
            )
            for each in findings
        ]
        print_table(("MATCHES", "REST", "FILTER", "NOTE" if any(row[3] for row in rows) else ""), rows)
    if explanation.matches:
        matches, others = plural(explanation.matches, "match"), plural(explanation.rest, "other record")
        say(f"Compared {matches} with {others}." if findings else explanation.why_none)
    _say_caveats(scan, explanation.caveats)


async def print_patterns(args: Namespace, scan: Scan) -> None:
    """Here --limit is the number of patterns. JSON has them all unless it is given."""
    from k2tui.query.patterns import Patterns

    field = Field.parse(args.patterns)
    async with scan.opened():
        counts = await scan.answer(Patterns(field))
    listing = counts.listing(field, args.limit or (None if args.json else _PATTERNS))
    if args.json:
        keys = ("pattern", "count", "example", "filter")
        print_json(
            {key: getattr(each, key) for key in keys} | {"first_ms": each.first_ms or None}
            for each in listing.patterns
        )
    elif listing.last_ms == NO_TIME:
        print_table(("COUNT", "PATTERN"), [(str(each.count), each.pattern) for each in listing.patterns])
    else:
        rows = [
            (str(each.count), sparkline(each.history, _BARS), iso(each.first_ms), each.pattern)
            for each in listing.patterns
        ]
        print_table(("COUNT", "OVER_TIME", "FIRST_SEEN", "PATTERN"), rows)
    _say_left_out(field, listing.without, listing.distinct - len(listing.patterns), "pattern")
    _say_caveats(scan, listing.caveats)


def _say_left_out(field: Field, without: int, rarer: int, noun: str) -> None:
    if without:
        say(f"{plural(without, 'match')} had no {field}.")
    if rarer > 0:
        say(f"Not shown: {plural(rarer, f'rarer {noun}')}. --limit sets how many are.")


def _say_caveats(scan: Scan, caveats: Iterable[str]) -> None:
    for caveat in caveats:
        if caveat != unsearched_note(scan.unsearched):  # the scan has said that
            say(caveat)
