"""How often `changes` finds a planted incident or speaks when there is none, and what the command costs.

A third of the accounts, of a kind of their own, were held out while the method was tuned, and `make bench`
judges those. `python -m tests.benchmarks.changes` judges the rest, and is the one to run while you tune.
"""

from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import NamedTuple

from k2tui.capture import Block
from k2tui.model import Window
from k2tui.query.base import MatchedBlock
from k2tui.query.changes import CountChanges, StreamRead, coverages, judge_stream, ranked_changes
from tests.benchmarks.accounts import HELD_OUT_KIND, INCIDENTS, KINDS, MINUTE, generate
from tests.benchmarks.costs import command_cost
from tests.benchmarks.loads import INCIDENT, add_stream, distant_k2
from tests.benchmarks.report import Row

_RECORDS, _STREAMS = 1_000_000, 5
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


def _is_judged_right(case):
    account = generate(case.seed, case.kind, case.incident)
    changes = changes_in(counted_streams(account))
    right = is_right(changes, account.incident, account.window)
    if not right:
        print(f"  wrong: {case.kind} {case.seed}, {case.incident}: {[change.summary for change in changes]}")
    return right


def _accuracy(title, chosen):
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        verdicts = dict(zip(chosen, pool.map(_is_judged_right, chosen), strict=True))
    found = [right for case, right in verdicts.items() if case.incident]
    alarms = [not right for case, right in verdicts.items() if not case.incident]
    if found:
        share, note = 100 * sum(found) / len(found), f"{sum(found)} of {len(found)}"
        yield Row(f"Incidents found, {title}", share, "%", target=93, limit=85, at_least=True, note=note)
    if alarms:
        share, note = 100 * sum(alarms) / len(alarms), f"{sum(alarms)} of {len(alarms)}"
        yield Row(f"Quiet accounts with a false alarm, {title}", share, "%", target=8.34, limit=17, note=note)


def _command(count):
    with distant_k2() as (call, env):
        for number in range(_STREAMS):
            call(add_stream, f"stream_{number}", "300 B", count // _STREAMS)
        describe = command_cost("replay", "--all-streams", "--describe", env=env)
        changes = command_cost("changes", "--since", "7d", env=env)
    assert INCIDENT["producer"].encode() in changes.output, changes.output
    yield Row(
        "A million records in five streams, beside --describe",
        changes.seconds / describe.seconds,
        "times",
        target=2,
        limit=3.5,
        cpu_seconds=changes.cpu_seconds,
        note=f"{changes.seconds:.1f} s, and --describe {describe.seconds:.1f} s",
    )
    yield Row("Its memory", changes.megabytes, "MB", target=300, limit=600)


def rows(scale):
    """A scale under 1 takes that share of the accounts."""
    step = max(round(1 / scale), 1)
    yield from _accuracy("held out", [case for case in cases() if case.is_held_out][::step])
    yield from _command(round(_RECORDS * scale))


if __name__ == "__main__":
    for row in _accuracy("tuned on", [case for case in cases() if not case.is_held_out]):
        print(row.line())
