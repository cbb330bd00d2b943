"""How often `changes` finds a planted incident, and how often it speaks when there is none.

`python -m tests.benchmarks.changes tuning` leaves out the third of the accounts that is held out.
"""

import sys
from typing import NamedTuple

from k2tui.capture import Block
from k2tui.model import Window
from k2tui.query.base import MatchedBlock
from k2tui.query.changes import CountChanges, StreamRead, coverages, judge_stream, ranked_changes
from tests.benchmarks.accounts import HELD_OUT_KIND, INCIDENTS, KINDS, MINUTE, generate

LEAST_FOUND, MOST_FALSE_ALARMS = 0.93, 1 / 12

_QUIET_ACCOUNTS, _QUIET_HELD_OUT = 24, 12
_FIRST_HELD_OUT_SEED = 7000


class Case(NamedTuple):
    seed: int
    kind: str
    incident: str | None
    is_held_out: bool


def cases():
    """Has every incident in two of the kinds that were tuned on, and in the kind that is held out."""
    tuning = [*INCIDENTS, *INCIDENTS, *[None] * _QUIET_ACCOUNTS]
    held_out = [*INCIDENTS, *[None] * _QUIET_HELD_OUT]
    for seed, incident in enumerate(tuning):
        kind = KINDS[(seed + seed // len(INCIDENTS)) % len(KINDS)]
        yield Case(seed, kind, incident, is_held_out=False)
    for seed, incident in enumerate(held_out, _FIRST_HELD_OUT_SEED):
        yield Case(seed, HELD_OUT_KIND, incident, is_held_out=True)


def counted_streams(account, block_records=1000):
    """Returns each stream as a command has it when its read is over."""
    query = CountChanges()
    total = query.answer(())
    for name, records, _, _ in account.streams:
        for start in range(0, len(records), block_records):
            block = Block(records[start : start + block_records])
            block.stream = name
            total = query.merge(
                total, query.answer([MatchedBlock(block, range(len(block)), span=account.window)])
            )
    return {
        name: StreamRead(total.streams[name], covered, gaps) for name, _, covered, gaps in account.streams
    }


def changes_in(reads):
    covered = coverages(reads, Window())
    return ranked_changes(judge_stream(name, reads[name].counts, covered[name]) for name in covered)


def is_right(changes, incident, window):
    """Whether a quiet account got no line, or the incident is in the first three with its time right."""
    if incident is None:
        return not changes
    tolerance_ms = (60 if incident.kind.startswith("creep") else 10) * MINUTE
    start_ms = window.since_ms + incident.start * MINUTE
    return any(
        change.stream == incident.stream and abs(change.at_ms - start_ms) <= tolerance_ms
        for change in changes[:3]
    )


def _measure(title, chosen):
    found, quiet = [], []
    for case in chosen:
        account = generate(case.seed, case.kind, case.incident)
        changes = changes_in(counted_streams(account))
        right = is_right(changes, account.incident, account.window)
        (found if case.incident else quiet).append(right)
        if not right:
            print(
                f"  wrong: {case.kind} {case.seed}, {case.incident}: {[change.summary for change in changes]}"
            )
    alarms = quiet.count(False)
    print(f"{title}: found {sum(found)} of {len(found)} incidents; false alarms in {alarms} of {len(quiet)}")
    return sum(found) >= LEAST_FOUND * len(found) and alarms <= MOST_FALSE_ALARMS * len(quiet)


def run(parts=("tuning", "held-out")) -> bool:
    met = [
        _measure(part, [case for case in cases() if case.is_held_out == (part == "held-out")])
        for part in parts
    ]
    return all(met)


if __name__ == "__main__":
    sys.exit(not (run(sys.argv[1:]) if sys.argv[1:] else run()))
