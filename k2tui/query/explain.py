"""What is different about the matches? Compares a sample of them with a sample of the rest.

traits.py lists what can be said of the sampled records, and leads.py chooses what tells most. This module
takes the samples, and words the result.
"""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from itertools import chain

from msgspec import Struct
from msgspec.structs import replace

from k2tui.filters import Field, Filter
from k2tui.model import Window
from k2tui.query.base import Reach
from k2tui.query.leads import Lead, TraitRanking
from k2tui.query.sample import Sample, Sides, sampled_records
from k2tui.query.search import Search
from k2tui.query.significance import least_visible_share
from k2tui.query.traits import FEWEST_MATCHES, Omission, Trait, TraitRole, TraitSearch
from k2tui.units import format_share, plural

MOST_SAMPLED = 20_000  # on each side
MOST_CAUSES = 5
MOST_SYMPTOMS = 2

_QUICK_SAMPLE = 2500
_PATIENCE_SECONDS = 1.0
_MOST_NAMED = 12  # fields that were left out for one reason
_NEGLIGIBLE_SHARE = 0.02


class Finding(Struct, frozen=True):
    filter: str
    matches: float  # the share of the matches that pass it
    rest: float  # and of the rest
    goes_with: str = ""  # the filter of the finding that it is folded under
    is_symptom: bool = False  # it looks like part of the outcome that was filtered on, and not its cause
    words: str = ""  # what it says, such as "amount is at least 500"
    is_missing: bool = False  # the matches pass its filter less often than the rest, and perhaps never
    folded: "tuple[Finding, ...]" = ()  # findings that add little once this one is known


class Explanation(Struct, frozen=True):
    findings: tuple[Finding, ...] = ()  # a few, the best first
    matches: int = 0
    rest: int = 0
    sampled: tuple[int, int] | None = None  # how many of each were compared, unless it was all
    cut: int = 0  # compared records that were too large to be looked at whole
    weaker: tuple[Finding, ...] = ()  # further findings, which go with none of the first few
    left_out: dict[Field, Omission] = {}
    compared: int = 0  # headers and fields
    has_text: bool = False  # the words of plain text were compared too
    largest_difference: Finding | None = None  # beyond chance, but too small to be a finding
    least_visible: float = 0  # the share of the rest that a value needs, for its absence to be found

    @property
    def all_findings(self) -> list[Finding]:
        """Every finding in one list: the leading ones, then those that go with them, and symptoms last."""
        leading = [*self.findings, *self.weaker]
        folded = [finding for lead in leading for finding in lead.folded]
        return sorted([*leading, *folded], key=lambda finding: finding.is_symptom)

    @property
    def why_none(self) -> str:
        """Sentences on why there is no finding, and on what might have been missed."""
        if self.matches < FEWEST_MATCHES:
            return f"With {plural(self.matches, 'match')}, there are too few to compare."
        if not self.rest:
            return "Every record in the window matches, so there is nothing to compare them with."
        if self.rest < FEWEST_MATCHES or self.least_visible > 1:
            matches, others = plural(self.matches, "match"), plural(self.rest, "other record")
            return f"With {matches} and {others}, there are too few to compare."
        if not self.compared and not self.has_text:
            return "These records have no other header, field or text that could be compared."
        compared = plural(self.compared, "field")
        if self.has_text and self.compared:
            compared = f"the text or its {compared}"
        elif self.has_text:
            compared = "the text"
        if small := self.largest_difference:
            return (
                f"No difference in {compared} is large. The largest is where {small.words}: "
                f"{format_share(small.matches)} of the matches, and {format_share(small.rest)} of the rest."
            )
        verdict = f"Nothing stands out in {compared}: no value is commoner or rarer than chance would give."
        if self.least_visible > _NEGLIGIBLE_SHARE:
            share = format_share(self.least_visible)
            verdict += f" With so few records, a missing value shows only if it is in {share} of the rest."
        return verdict

    @property
    def caveats(self) -> list[str]:
        caveats = []
        if self.sampled:
            matches, others = plural(self.sampled[0], "match"), plural(self.sampled[1], "other")
            caveats.append(f"The shares are from an even sample of {matches} and {others}.")
        if self.cut:
            caveats.append(
                f"Of {plural(self.cut, 'large record')}, only the start of each part was compared."
            )
        if self.left_out:
            caveats.append(_left_out_note(self.left_out))
        return caveats


def _left_out_note(left_out: dict[Field, Omission]) -> str:
    parts = []
    for omission in Omission:
        labels = list(dict.fromkeys(field.label for field, why in left_out.items() if why is omission))
        if len(labels) > _MOST_NAMED:
            labels[_MOST_NAMED:] = [f"{len(labels) - _MOST_NAMED:,} more"]
        if labels:
            parts.append(f"{', '.join(labels)} ({omission})")
    return f"Not compared: {'; '.join(parts)}."


class _SampleInWindow(Sample):
    reach = Reach.WINDOW


def contrast(wanted: Filter, matches: int = 0, records: int = 0, most: int = MOST_SAMPLED) -> Sample:
    """Returns the query whose answer `explain` takes. The counts, if they are known, make it quicker."""
    if wanted.conditions and wanted.window != Window():
        return _SampleInWindow(most, wanted.window, (matches, 0))
    return Sample(most, Window(), (matches, records - matches))


def explain(sides: Sides, wanted: Filter) -> Explanation:
    matches, rest = sampled_records(sides.matches), sampled_records(sides.rest)
    is_whole = sides.matches.is_whole and sides.rest.is_whole
    counts = Explanation(
        matches=sides.matches.seen,
        rest=sides.rest.seen,
        sampled=None if is_whole else (len(matches), len(rest)),
        cut=sum(record.is_cut for record in chain(matches, rest)),
    )
    if len(matches) < FEWEST_MATCHES or not rest:
        return counts
    search = TraitSearch(matches, rest, wanted)
    traits = search.traits()
    ranking = TraitRanking(traits, search.trials, len(matches), len(rest))
    findings = list(map(_lead_finding, ranking.leads()))
    causes = [finding for finding in findings if not finding.is_symptom]
    symptoms = [finding for finding in findings if finding.is_symptom]
    small = ranking.largest_small_difference()
    return replace(
        counts,
        findings=(*causes[:MOST_CAUSES], *symptoms[:MOST_SYMPTOMS]),
        weaker=(*causes[MOST_CAUSES:], *symptoms[MOST_SYMPTOMS:]),
        left_out=search.left_out,
        compared=search.compared,
        has_text=search.has_text,
        largest_difference=replace(_finding(small), words=small.words) if small else None,
        least_visible=least_visible_share(len(matches), len(rest), ranking.least),
    )


def _lead_finding(lead: Lead) -> Finding:
    folded = tuple(_finding(trait, goes_with=lead.trait.filter) for trait in lead.folded)
    return replace(_finding(lead.trait), folded=folded)


def _finding(trait: Trait, goes_with: str = "") -> Finding:
    matches, rest = trait.contrast.match_share, trait.contrast.rest_share
    words = trait.words
    if trait.contrast.is_rarer:
        if matches * 20 <= rest:
            words = f"records where {words} are missing"
        else:
            words = f"records where {words} are rarer"
    is_symptom = trait.role is TraitRole.SYMPTOM
    return Finding(trait.filter, matches, rest, goes_with, is_symptom, words, trait.contrast.is_rarer)


async def explanations(search: Search) -> AsyncGenerator[tuple[Explanation, float]]:
    """Yields quick answers and then the best one, each with the share of the records that it is from.

    A quick answer is left out unless it has a finding, since it is too small to show that there is none.
    """
    wanted, status = search.filter, search.snapshot()
    if status.done:
        query = contrast(wanted, status.matches, status.total)
    else:
        query = contrast(wanted)
    early_query = contrast(wanted, most=_QUICK_SAMPLE)
    has_answered = False
    async with aclosing(search.refine(query, _PATIENCE_SECONDS, early_query)) as scan:
        async for sides, share in scan:
            is_large = max(len(sides.matches.kept), len(sides.rest.kept)) > _QUICK_SAMPLE
            if share < 1 or (is_large and not has_answered):
                thinned = Sides(sides.matches.thinned(_QUICK_SAMPLE), sides.rest.thinned(_QUICK_SAMPLE))
                quick = await search.workers.scan(explain, thinned, wanted)
                if quick.findings:
                    has_answered = True
                    yield quick, min(share, 0.99)
            if share == 1:
                yield await search.workers.scan(explain, sides, wanted), 1.0
