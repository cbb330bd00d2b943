"""What is different about the matches? Ranks what sets a sample of them apart from a sample of the rest.

Traits are ranked by the G statistic, which is highest for the one that tells most about whether a record
matches. One is reported only if chance, over all that were tried, is unlikely to have given it.
"""

from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from itertools import chain, combinations

from msgspec import Struct

from k2tui.filters import Filter
from k2tui.model import Window
from k2tui.query.base import Reach
from k2tui.query.sample import Sample, SampledRecord, Sides, sampled_records
from k2tui.query.search import Search
from k2tui.query.significance import g_statistic, least_score
from k2tui.query.traits import FEWEST_MATCHES, Trait, TraitForm, TraitSearch, are_related, field_keys
from k2tui.units import plural

MOST_SAMPLED = 20_000  # on each side
MOST_FINDINGS = 20

_FIRST_SAMPLE = 2500
_REFINE_SECONDS = 3.0
_MOST_COMBINED = 200  # traits that are tried in pairs
_MOST_FINDINGS_A_FIELD = 3


class Finding(Struct, frozen=True):
    filter: str
    matches: float  # the share of the matches that pass it
    rest: float  # and of the rest
    goes_with: str = ""  # the filter of a better finding that accounts for this one
    is_symptom: bool = False  # it looks like part of the outcome that was filtered on, and not its cause


class Explanation(Struct, frozen=True):
    findings: tuple[Finding, ...] = ()  # the best first
    matches: int = 0
    rest: int = 0
    sampled: tuple[int, int] | None = None  # how many of each were compared, unless it was all
    cut: int = 0  # compared records that were too large to be looked at whole

    @property
    def why_none(self) -> str:
        """A sentence on why there is no finding."""
        if self.matches < FEWEST_MATCHES:
            return f"With {plural(self.matches, 'match')}, there are too few to compare."
        if not self.rest:
            return "Every record in the window matches, so there is nothing to compare them with."
        return "Nothing stands out: no header or field differs by more than chance would give."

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
        return caveats


class _SampleInWindow(Sample):
    reach = Reach.WINDOW


def contrast(wanted: Filter, matches: int = 0, records: int = 0) -> Sample:
    """Returns the query whose answer `explain` takes. The counts, if they are known, make it quicker."""
    if wanted.conditions and wanted.window != Window():
        return _SampleInWindow(MOST_SAMPLED, wanted.window, (matches, 0))
    return Sample(MOST_SAMPLED, Window(), (matches, records - matches))


def explain(sides: Sides, wanted: Filter) -> Explanation:
    matches, rest = sampled_records(sides.matches), sampled_records(sides.rest)
    is_whole = sides.matches.is_whole and sides.rest.is_whole
    can_compare = len(matches) >= FEWEST_MATCHES and rest
    return Explanation(
        tuple(_TraitRanking(matches, rest, wanted).findings()) if can_compare else (),
        sides.matches.seen,
        sides.rest.seen,
        None if is_whole else (len(matches), len(rest)),
        sum(each.is_cut for each in chain(matches, rest)),
    )


async def explanations(search: Search) -> AsyncGenerator[tuple[Explanation, float]]:
    """Yields a quick answer and then better ones, each with the share of the records read by then."""
    wanted, status = search.filter, search.snapshot()
    query, most = contrast(wanted, status.matches, status.total), _FIRST_SAMPLE
    async with aclosing(search.refine(query, _REFINE_SECONDS)) as scan:
        async for sides, share in scan:
            while True:
                sample = Sides(sides.matches.thinned(most), sides.rest.thinned(most))
                is_thinned = max(len(sides.matches.kept), len(sides.rest.kept)) > most
                explanation = await search.workers.scan(explain, sample, wanted)
                yield explanation, min(share, 0.99) if is_thinned else share
                most = 2 * MOST_SAMPLED
                if share < 1 or not is_thinned:
                    break


class _TraitRanking:
    """Chooses among a sample's traits, and their combinations, those that tell most."""

    def __init__(self, matches: list[SampledRecord], rest: list[SampledRecord], wanted: Filter) -> None:
        search = TraitSearch(matches, rest, wanted)
        self._traits = search.traits()
        self._matches, self._rest = len(matches), len(rest)
        self._fewest = max(search.fewest, len(matches) // 20)  # that a part of a combination must have
        self._trials = search.trials
        self._least = least_score(search.trials)

    def findings(self) -> Iterator[Finding]:
        """Puts first what nothing better accounts for, then what goes with those, and symptoms last."""
        striking = [each for each in self._traits if each.score > self._least and self._is_large(each)]
        ordered = sorted(
            [*striking, *self._combinations()], key=lambda each: (each.is_symptom, _best_first(each))
        )
        kept: list[tuple[Trait, Trait | None]] = []
        for trait in ordered[: 20 * MOST_FINDINGS]:
            better = [each for each, _ in kept if self._accounts_for(each, trait)]
            has_enough = sum(each.fields == trait.fields for each, _ in kept) >= _MOST_FINDINGS_A_FIELD
            is_repeat = any(are_related(field, trait.fields[0]) for each in better for field in each.fields)
            if not (is_repeat or has_enough or (better and trait.form is TraitForm.COMBINATION)):
                kept.append((trait, better[0] if better else None))
            if len(kept) >= 2 * MOST_FINDINGS:
                break
        kept.sort(key=lambda each: (each[0].is_symptom, each[1] is not None))
        for trait, cause in kept[:MOST_FINDINGS]:
            yield Finding(trait.filter, *self._shares(trait), cause.filter if cause else "", trait.is_symptom)

    def _shares(self, trait: Trait) -> tuple[float, float]:
        return trait.matches.bit_count() / self._matches, trait.rest.bit_count() / self._rest

    def _is_large(self, trait: Trait) -> bool:
        """In a large sample, 51% against 49% is no accident, but neither is it an answer."""
        ours, theirs = self._shares(trait)
        has_better_odds = ours * (1 - theirs) >= 1.5 * theirs * (1 - ours)
        return (ours - theirs >= 0.05 and has_better_odds) or ours >= max(5 * theirs, 0.01)

    def _combinations(self) -> list[Trait]:
        """Returns the pairs and triples of traits that tell more than any of their parts."""
        common = [each for each in self._traits if each.matches.bit_count() >= self._fewest]
        common = sorted((each for each in common if not each.is_symptom), key=_best_first)[:_MOST_COMBINED]
        least = least_score(self._trials * len(common))
        pairs = sorted(
            filter(None, (self._both(*each, least) for each in combinations(common, 2))), key=_best_first
        )
        triples = (self._both(pair, third, least) for pair in pairs[:10] for third in common)
        return [*pairs[:_MOST_COMBINED], *filter(None, triples)]

    def _both(self, first: Trait, second: Trait, least: float) -> Trait | None:
        matches, rest = first.matches & second.matches, first.rest & second.rest
        score = g_statistic(matches.bit_count(), self._matches, rest.bit_count(), self._rest)
        if score <= max(first.score, second.score, least) or second.fields[0] in first.fields:
            return None
        fields = (*first.fields, *second.fields)
        both = Trait(f"{first.filter} {second.filter}", fields, TraitForm.COMBINATION, matches, rest, score)
        adds = min(_score_within(both, each.matches, each.rest) for each in (first, second))
        return both if adds > self._least and self._is_large(both) else None

    def _accounts_for(self, better: Trait, trait: Trait) -> bool:
        """Whether `trait` tells next to nothing once `better` is known."""
        without = better.matches ^ ((1 << self._matches) - 1), better.rest ^ ((1 << self._rest) - 1)
        left = _score_within(trait, better.matches, better.rest) + _score_within(trait, *without)
        return left < min(max(self._least, trait.score / 20), trait.score / 2)


def _best_first(trait: Trait) -> tuple[float, TraitForm, int, int]:
    return -round(trait.score, 6), trait.form, len(trait.fields), len(field_keys(trait.fields[0]))


def _score_within(trait: Trait, matches: int, rest: int) -> float:
    """Returns how much `trait` tells among just the records that have these bits."""
    hits, others = (trait.matches & matches).bit_count(), (trait.rest & rest).bit_count()
    return g_statistic(hits, matches.bit_count(), others, rest.bit_count())
