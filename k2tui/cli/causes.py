"""`k2tui replay --explain` and `--patterns`."""

from argparse import Namespace

from k2tui.capture import NO_TIME
from k2tui.cli import stdout
from k2tui.cli.output import print_json, print_table, say
from k2tui.cli.scan import Scan
from k2tui.errors import UsageError
from k2tui.filters import Field
from k2tui.query.explain import Finding, contrast, explain
from k2tui.query.patterns import Patterns
from k2tui.units import iso, plural, sparkline

_PATTERNS = 50
_BARS = 16


async def print_explanation(args: Namespace, scan: Scan) -> None:
    """Here --limit is the number of findings."""
    if scan.filter.is_empty:
        raise UsageError(
            "--explain compares the matches with the rest, so it needs a filter.",
            "Add one for what went wrong (-f 'status>=500'), or for a time (-f since:10:00).",
        )
    async with scan.opened():
        sides = await stdout.while_open(scan.answer(contrast(scan.filter)))
    explanation = explain(sides, scan.filter)
    findings = explanation.findings[: args.limit]
    if args.json:
        print_json(map(_finding_object, findings))
    elif findings:
        rows = [(f"{each.matches:.1%}", f"{each.rest:.1%}", each.filter, _remark(each)) for each in findings]
        print_table(("MATCHES", "REST", "FILTER", "NOTE" * any(row[3] for row in rows)), rows)
    if explanation.matches:
        matches, others = plural(explanation.matches, "match"), plural(explanation.rest, "other record")
        say(f"Compared {matches} with {others}." if findings else explanation.why_none)
    for caveat in explanation.caveats:
        say(caveat)


def _finding_object(finding: Finding) -> dict[str, object]:
    return {
        "filter": finding.filter,
        "matches": finding.matches,
        "rest": finding.rest,
        "goes_with": finding.goes_with or None,
        "symptom": finding.is_symptom,
    }


def _remark(finding: Finding) -> str:
    return "symptom" if finding.is_symptom else finding.goes_with and f"goes with {finding.goes_with}"


async def print_patterns(args: Namespace, scan: Scan) -> None:
    """Here --limit is the number of patterns. JSON has them all unless it is given."""
    field = Field.parse(args.patterns)
    counts = await stdout.while_open(scan.answer(Patterns(field)))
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
    if listing.without:
        say(f"{plural(listing.without, 'match')} had no {field}.")
    if (others := listing.distinct - len(listing.patterns)) > 0:
        say(f"Not shown: {plural(others, 'rarer pattern')}. --limit sets how many are.")
    for caveat in listing.caveats:
        say(caveat)
