"""Puts an event into a sentence, and writes the filter for its records."""

from k2tui.filters.templates import MASK, MORE
from k2tui.query.changes.detections import ChangeKind, Detection, Place
from k2tui.query.changes.facets import WHOLE_TEXT, Aspect, Facet, FacetValue
from k2tui.query.changes.merging import Event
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
    ChangeKind.NULLS: "{name} is {value}: {change}",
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
_OF_PRESENCE = {
    ChangeKind.ROSE: "{name} is in more records: {change}",
    ChangeKind.FELL: "{name} is in fewer records: {change}",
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


def _sentence(detection: Detection, duration: str = "") -> str:
    facet, value = detection.facet, detection.value
    subject = "traffic"
    if facet:
        subject = _subject(facet, value)
    article = "a"
    if value in ("array", "object"):
        article = "an"
    moved, direction = "fell", "down"
    if detection.after > detection.before:
        moved, direction = "rose", "up"
    template = _SENTENCES[detection.kind]
    if facet and facet.aspect is Aspect.TYPE and value is None:
        template = _OF_PRESENCE.get(detection.kind, template)
    if detection.after > detection.before / 20:
        template = _IN_PART.get(detection.kind, template)
    sentence = template.format(
        change=f"{_amount(detection, detection.before)} → {_amount(detection, detection.after)}",
        name=facet and _name(facet),
        subject=subject,
        value=value or "empty",
        article=article,
        successor=detection.successor and _name(detection.successor),
        statistic=detection.statistic,
        moved=moved,
        direction=direction,
    )
    if detection.places:
        names = " and ".join(map(_place_name, detection.places))
        sentence += f", {_extent(detection)} with {names}"
    sentence += duration
    if detection.message:
        sentence += f", saying {_quoted(detection.message.value)}"
    return sentence


def _extent(detection: Detection) -> str:
    if detection.statistic:
        return "only"
    if all(place.is_all for place in detection.places):
        return "all"
    return "mostly"


def _name(facet: Facet) -> str:
    if facet.slot and facet.is_label:
        return f"the last word in {_quoted(facet.slot.text())}"
    if facet.slot:
        return f"the last number in {_quoted(facet.slot.text())}"
    if facet.field == WHOLE_TEXT:
        if facet.aspect is Aspect.TYPE:
            return "plain text"
        return "message"
    return facet.field.label


def span_text(span_ms: int) -> str:
    """Returns `45s`, `12m`, `2h30m`, `3h` or `7d`."""
    hours, minutes = divmod(round(span_ms / MINUTE), 60)
    if span_ms < 2 * MINUTE or hours >= 48:
        return format_duration(span_ms / 1000 * 1.01)  # so that a read of seven days less a moment is 7d
    return "".join(f"{count}{unit}" for count, unit in ((hours, "h"), (minutes, "m")) if count)


def _place_name(place: Place) -> str:
    name = _subject(place.facet, place.value)
    if place.is_new:
        return f"{name} (new)"
    return name


def _subject(facet: Facet, value: FacetValue | None) -> str:
    if value is None:
        return _name(facet)
    if facet.is_label:
        return _quoted(value)
    if facet.slot:
        return _quoted(facet.slot.text(str(value)))
    text = str(value)
    is_bare = text.isprintable() and " " not in text and 0 < len(text) <= _LONGEST_VALUE
    if not is_bare:
        text = _quoted(text)
    return f"{_name(facet)} {text}"


def _quoted(value: FacetValue) -> str:
    text = " ".join(str(value).split())
    while text.startswith(f"{MASK} "):  # a line's time
        text = text.removeprefix(f"{MASK} ")
    while len(text) > _LONGEST_VALUE and MASK in text.partition(" ")[0] and " " in text:  # or its host
        text = text.partition(" ")[2]
    if len(text) > _LONGEST_VALUE:
        text = text[: _LONGEST_VALUE - 1] + MORE
    if '"' in text:
        return f"'{text}'"
    return f'"{text}"'


def _amount(detection: Detection, amount: float) -> str:
    if detection.facet is None:
        return f"{_rounded(round(amount, 1))}/h"
    if detection.statistic:
        return _rounded(amount)
    return format_share(amount).replace(".0%", "%")


def _rounded(number: float) -> str:
    """Returns three significant digits."""
    text = f"{number:.3g}"
    if 100 <= abs(number) < 1e15:
        return f"{float(text):,.0f}"
    return text


def conditions(detection: Detection) -> str:
    """Returns the terms that select the records concerned, at any time. For a whole stream there are none."""
    terms = [place.facet.term(place.value) for place in detection.places]
    facet = detection.facet
    if facet is None or detection.kind is ChangeKind.REPEATS:
        return " ".join(terms)
    if detection.is_a_lack:
        return " ".join([f"not {facet.term()}", *terms])
    return " ".join([facet.term(detection.value), *terms])
