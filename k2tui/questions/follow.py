"""What happened to this one thing? Its records in every stream, under each id that it takes."""

from collections.abc import Sequence
from typing import Any

from k2tui.query.trails.follower import Trail, TrailId
from k2tui.questions.answer import Answer, AnswerColumn, AnswerRow, CellKind
from k2tui.units import plural

_COLUMNS = (
    AnswerColumn("ID"),
    AnswerColumn("RECORDS", CellKind.COUNT),
    AnswerColumn("FOLLOWED"),
    AnswerColumn("FOUND IN"),
)


class TrailAnswer(Answer, frozen=True, kw_only=True):
    """Its rows are the trail's records, as `k2tui follow --json` prints them."""

    filter: str  # selects them, for any other question
    ids: list[dict[str, Any]]  # those that were followed, and then those that were left alone


def trail_ids(trail: Trail) -> Answer:
    """Returns the table of a trail's ids: those that it follows, and those that it leaves alone."""
    summary = f"Followed {plural(len(trail.followed), 'id')}"
    if trail.left_alone:
        summary += f", and left {len(trail.left_alone):,} alone"
    return Answer(
        columns=_COLUMNS,
        table=[_row(found) for found in (*trail.followed, *trail.left_alone)],
        summary=summary,
        caveats=list(trail.caveats),
        complete=trail.is_done and not trail.caveats,
    )


def _row(found: TrailId) -> AnswerRow:
    if found.reason:
        verdict = f"no: {found.reason}"
    elif found.hop:
        verdict = f"hop {found.hop}"
    else:
        verdict = "given"
    return AnswerRow(
        key=found.value,
        cells=[found.value, found.records, verdict, found.where or None],
        data={
            "value": found.value,
            "followed": not found.reason,
            "hop": found.hop,
            "records": found.records,
            "found_in": found.where or None,
            "reason": found.reason or None,
        },
        text=found.value,
        is_minor=bool(found.reason),
    )


def trail_answer(trail: Trail, records: Sequence[dict[str, Any]], caveats: Sequence[str]) -> TrailAnswer:
    """`records` are saved records, and `caveats` are those of the read."""
    ids = trail_ids(trail)
    table = []
    for index, record in enumerate(records):
        cells = [record["timestamp_ms"] or None, record.get("stream"), record["content"]]
        table.append(AnswerRow(key=str(index), cells=cells, data=record))
    all_caveats = list(dict.fromkeys([*caveats, *ids.caveats]))
    return TrailAnswer(
        columns=[AnswerColumn("TIME", CellKind.TIME), AnswerColumn("STREAM"), AnswerColumn("CONTENT")],
        table=table,
        summary=f"{plural(len(records), 'record')}. {ids.summary}",
        why_empty=no_trail_note(trail),
        caveats=all_caveats,
        complete=not all_caveats,
        filter=trail.filter,
        ids=ids.rows,
    )


def no_trail_note(trail: Trail) -> str:
    return f"No record holds {trail.followed[0].value}. It must stand whole, and its case counts."
