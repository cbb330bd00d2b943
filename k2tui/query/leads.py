"""Chooses among a sample's traits, and their combinations, the few that tell most.

Traits are ranked by the G statistic, which is highest for the one that tells most about whether a record
matches. One is chosen only if chance, over all that were tried, is unlikely to have given it.
"""

from collections.abc import Iterable, Sequence
from itertools import combinations
from typing import NamedTuple

from k2tui.query.field_names import are_related, field_keys
from k2tui.query.significance import Contrast, least_score
from k2tui.query.traits import FEWEST_MATCHES, Trait, TraitForm, TraitRole

_MOST_CONSIDERED = 400
_MOST_LEADS = 20
_MOST_FOLDED = 20  # under one lead
_MOST_LEADS_A_FIELD = 3
_MOST_COMBINED = 200  # traits that are tried in pairs
_MOST_EXTENDED = 10  # pairs that are tried with a third trait
# A range or a set is fitted to the sample, and a range is often an effect. So each must clearly beat a value.
_WEIGHTS = {TraitForm.RANGE: 0.75, TraitForm.SET: 0.9}


class Lead(NamedTuple):
    """A trait that no better one accounts for, and those that it accounts for."""

    trait: Trait
    folded: list[Trait]


class TraitRanking:
    def __init__(self, traits: Sequence[Trait], trials: int, matches: int, rest: int) -> None:
        self.least = least_score(trials)
        self._traits = traits
        self._trials = trials
        self._matches, self._rest = matches, rest
        self._weights = {trait.filter: _WEIGHTS.get(trait.form, 1) for trait in traits}

    def leads(self) -> list[Lead]:
        """Returns the best first, and symptoms last."""
        striking = [trait for trait in self._significant() if trait.contrast.is_large]
        striking += self._common_combinations()
        if all(trait.role is TraitRole.SYMPTOM for trait in striking):
            striking += self._rare_pairs()
        striking.sort(key=lambda trait: (trait.role, self._best_first(trait)))
        leads: list[Lead] = []
        for trait in striking[:_MOST_CONSIDERED]:
            better = [lead for lead in leads if self._accounts_for(lead.trait, trait)]
            if not better:
                of_field = sum(lead.trait.fields == trait.fields for lead in leads)
                if of_field < _MOST_LEADS_A_FIELD and len(leads) < _MOST_LEADS:
                    leads.append(Lead(trait, []))
            elif self._is_worth_folding(trait, better):
                better[0].folded.append(trait)
        return leads

    def largest_small_difference(self) -> Trait | None:
        """Returns the best trait that is beyond chance, although it differs too little to be a finding."""
        small = [trait for trait in self._significant() if not trait.contrast.is_large]
        return min(small, key=self._best_first, default=None)

    def _significant(self) -> list[Trait]:
        return [trait for trait in self._traits if trait.contrast.score > self.least]

    def _best_first(self, trait: Trait) -> tuple[float, TraitForm, int, int]:
        rank = trait.contrast.rank * self._weights[trait.filter]
        return -round(rank, 6), trait.form, len(trait.fields), len(field_keys(trait.fields[0]))

    # Folding

    def _accounts_for(self, better: Trait, trait: Trait) -> bool:
        """Whether `trait` tells next to nothing once `better` is known."""
        other_matches = better.matches ^ ((1 << self._matches) - 1)
        other_rest = better.rest ^ ((1 << self._rest) - 1)
        left = _score_within(trait, better.matches, better.rest) + _score_within(
            trait, other_matches, other_rest
        )
        score = trait.contrast.score
        return left < min(max(self.least, score / 20), score / 2)

    def _is_worth_folding(self, trait: Trait, better: list[Lead]) -> bool:
        """Whether `trait` says something that the leads which account for it, and their folds, do not."""
        lead = better[0]
        if trait.form is TraitForm.SET or len(lead.folded) >= _MOST_FOLDED:
            return False
        if trait.contrast.is_rarer != lead.trait.contrast.is_rarer:
            return False  # where one value is commoner, the others are bound to be rarer
        if lead.trait.form is TraitForm.SET and trait.form is TraitForm.VALUE:
            return True
        if any(_share_a_field(trait, known.trait) for known in better):
            return False
        folded = [other for known in better for other in known.folded]
        if trait.form is TraitForm.COMBINATION:
            # The lead may be only an effect of the best combination, so that one is shown.
            return all(other.form is not TraitForm.COMBINATION for other in folded)
        return not any(_share_a_field(trait, other) and self._accounts_for(other, trait) for other in folded)

    # Combining

    def _common_combinations(self) -> list[Trait]:
        """Returns the pairs and triples that are common among the matches, and tell more than their parts."""
        fewest = max(FEWEST_MATCHES, self._matches // 20)
        parts = [
            trait for trait in self._traits if trait.role is TraitRole.CAUSE and trait.contrast.hits >= fewest
        ]
        parts.sort(key=lambda trait: (trait.contrast.is_rarer, self._best_first(trait)))
        del parts[_MOST_COMBINED:]
        least = least_score(self._trials * len(parts))
        pairs = self._combined(combinations(parts, 2), least, is_rarer=False)
        extended = ((pair, third) for pair in pairs[:_MOST_EXTENDED] for third in parts)
        return [*pairs[:_MOST_COMBINED], *self._combined(extended, least, is_rarer=False)]

    def _rare_pairs(self) -> list[Trait]:
        """Returns the pairs of values that the matches lack, such as one platform in one region."""
        parts = [
            trait
            for trait in self._traits
            if trait.role is TraitRole.CAUSE and trait.form is TraitForm.VALUE and trait.contrast.is_rarer
        ]
        parts.sort(key=self._best_first)
        del parts[_MOST_COMBINED:]
        return self._combined(combinations(parts, 2), least_score(self._trials * len(parts)), is_rarer=True)

    def _combined(self, pairs: Iterable[tuple[Trait, Trait]], least: float, *, is_rarer: bool) -> list[Trait]:
        """Returns, best first, the pairs that tell more than either part and differ in that direction."""
        found = []
        for first, second in pairs:
            matches, rest = first.matches & second.matches, first.rest & second.rest
            contrast = Contrast(matches.bit_count(), self._matches, rest.bit_count(), self._rest)
            if contrast.is_rarer != is_rarer or second.fields[0] in first.fields:
                continue
            if contrast.score <= least or not contrast.is_large:
                continue
            both = Trait(
                f"{first.filter} {second.filter}",
                f"{first.words} and {second.words}",
                (*first.fields, *second.fields),
                TraitForm.COMBINATION,
                matches,
                rest,
                contrast,
            )
            if self._adds_to(first, both) and self._adds_to(second, both):
                self._weights[both.filter] = min(self._weights[first.filter], self._weights[second.filter])
                found.append(both)
        return sorted(found, key=self._best_first)

    def _adds_to(self, part: Trait, both: Trait) -> bool:
        if part.contrast.is_rarer == both.contrast.is_rarer and part.contrast.score >= both.contrast.score:
            return False
        return _score_within(both, part.matches, part.rest) > self.least


def _share_a_field(trait: Trait, other: Trait) -> bool:
    return any(are_related(field, other_field) for field in trait.fields for other_field in other.fields)


def _score_within(trait: Trait, matches: int, rest: int) -> float:
    """Returns how much `trait` tells, in its own direction, among just the records that have these bits."""
    hits, others = (trait.matches & matches).bit_count(), (trait.rest & rest).bit_count()
    within = Contrast(hits, matches.bit_count(), others, rest.bit_count())
    if within.is_rarer != trait.contrast.is_rarer:
        return 0
    return within.score
