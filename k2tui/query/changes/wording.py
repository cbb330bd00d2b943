"""Puts an event into a sentence, and writes the filter for its records."""

from k2tui.filters.templates import MASK
from k2tui.query.changes.facets import WHOLE_TEXT, Aspect, Facet, Value
from k2tui.query.changes.findings import ChangeKind, Finding, Place
from k2tui.query.changes.merging import Event
from k2tui.query.changes.messages import MORE
from k2tui.query.histogram import MINUTE
from k2tui.units import format_duration, format_share

_LONGEST_VALUE = 70
_SENTENCES = {
    ChangeKind.DEAD_LETTERS: "dead letters: {change}",
    ChangeKind.SILENCE: "went silent: {change}",
    ChangeKind.SURGE: "{subject} surged: {change}",
    ChangeKind.DROP: "traffic dropped: {change}",
    ChangeKind.ERRORS: "{subject}: {change}",
    ChangeKind.RENAMED: "{name} is gone, and {successor} is new: {change}",
    ChangeKind.FIELD_GONE: "{name} is gone: {change}",
    ChangeKind.FIELD_NEW: "{name} is new: {change}",
    ChangeKind.TYPE: "{name} became {article} {value}: {change}",
    ChangeKind.NULLS: "{name} is null: {change}",
    ChangeKind.REPEATS: "{name} repeats: {change}",
    ChangeKind.STOPPED: "{subject} stopped: {change}",
    ChangeKind.NEW: "{subject} is new: {change}",
    ChangeKind.ROSE: "{subject} rose: {change}",
    ChangeKind.FELL: "{subject} fell: {change}",
    ChangeKind.SHIFT: "{name} {moved}: {statistic} {change}",
    ChangeKind.CREEP: "{name} is creeping {direction}: {statistic} {change}",
}
_IN_PART = {
    ChangeKind.RENAMED: "{name} is giving way to {successor}: {change}",
    ChangeKind.FIELD_GONE: "{name} is in fewer records: {change}",
}


def summary(event: Event, since_ms: int) -> str:
    """Returns a sentence such as `status 500: 0% → 5.1%, all with version 9f3c1e (new)`.

    `since_ms` is the start of the time that was compared.
    """
    headline = event.headline
    duration = ""
    if headline.until_ms is not None:
        duration = f", for {span_text(headline.until_ms - headline.at_ms)}"
    elif headline.at_ms <= since_ms:
        duration = ", throughout"
    return "; ".join([_sentence(headline, duration), *map(_sentence, event.asides)])


def _sentence(finding: Finding, duration: str = "") -> str:
    facet, value = finding.facet, finding.value
    is_rise = finding.after > finding.before
    template = _SENTENCES[finding.kind]
    if finding.after > finding.before / 20:
        template = _IN_PART.get(finding.kind, template)
    sentence = template.format(
        change=f"{_amount(finding, finding.before)} → {_amount(finding, finding.after)}",
        name=facet and _name(facet),
        subject=_subject(facet, value) if facet else "traffic",
        value=value,
        article="an" if value in ("array", "object") else "a",
        successor=finding.successor and _name(finding.successor),
        statistic=finding.statistic,
        moved="rose" if is_rise else "fell",
        direction="up" if is_rise else "down",
    )
    if finding.places:
        extent = "all" if all(place.is_all for place in finding.places) else "mostly"
        names = " and ".join(map(_place_name, finding.places))
        sentence += f", {'only' if finding.statistic else extent} with {names}"
    sentence += duration
    if finding.message:
        sentence += f", saying {_quoted(finding.message.value)}"
    return sentence


def _name(facet: Facet) -> str:
    if facet.slot:
        return f"the number in {_quoted(facet.slot.text())}"
    if facet.field == WHOLE_TEXT:
        return "plain text" if facet.aspect is Aspect.TYPE else "message"
    return facet.field.label


def span_text(span_ms: int) -> str:
    """Returns `45s`, `12m`, `2h30m`, `3h` or `7d`."""
    hours, minutes = divmod(round(span_ms / MINUTE), 60)
    if span_ms < 2 * MINUTE or hours >= 48:
        return format_duration(span_ms / 1000 * 1.01)  # so that a read of seven days less a moment is 7d
    return (f"{hours}h" if hours else "") + (f"{minutes}m" if minutes else "")


def _place_name(place: Place) -> str:
    name = _subject(place.facet, place.value)
    return f"{name} (new)" if place.is_new else name


def _subject(facet: Facet, value: Value | None) -> str:
    if value is None:
        return _name(facet)
    if facet.slot:
        return _quoted(facet.slot.text(str(value)))
    text = str(value)
    is_bare = text.isprintable() and " " not in text and 0 < len(text) <= _LONGEST_VALUE
    return f"{_name(facet)} {text if is_bare else _quoted(text)}"


def _quoted(value: Value) -> str:
    text = " ".join(str(value).split())
    while text.startswith(f"{MASK} "):  # a line's time
        text = text.removeprefix(f"{MASK} ")
    if len(text) > _LONGEST_VALUE:
        text = text[: _LONGEST_VALUE - 1] + MORE
    return f"'{text}'" if '"' in text else f'"{text}"'


def _amount(finding: Finding, amount: float) -> str:
    if finding.facet is None:
        return f"{_rounded(amount)}/h"
    if finding.statistic:
        return _rounded(amount)
    return format_share(amount).replace(".0%", "%")


def _rounded(number: float) -> str:
    """Returns three significant digits, or all of those before the point."""
    return f"{number:,.0f}" if 100 <= abs(number) < 1e15 else f"{number:.3g}"


def conditions(finding: Finding) -> str:
    """Returns the terms that select the records concerned, at any time. For a whole stream there are none."""
    terms = [place.facet.term(place.value) for place in finding.places if place.is_all]
    facet = finding.facet
    if facet is None or finding.kind is ChangeKind.REPEATS:
        return " ".join(terms)
    if finding.is_a_lack:
        return " ".join([f"not {facet.term()}", *terms])
    return " ".join([facet.term(finding.value), *terms])
