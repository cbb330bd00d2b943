"""Reads a stream through a temporary subscription: each record once, in log order.

K2 has no offsets and no seek. It does not say where in the log a batch lies, where the log ends, or what a
reader has missed. This package infers those facts, and reports a gap when it cannot.

The parts
---------

    Reader (reader.py) ------------> SinkWriter (sink.py) ---> the caller's sink
       | one for each subscription
       v
    ReadSession (session.py) <-----> K2                  the only part that makes requests
       | events        ^ requests and outputs (actions.py)
       v               |
    Scheduler (scheduler.py)   what to request       uses pace.py, seek.py and workers.py
    Sequencer (sequencer.py)   what to output        uses ordering.py, evidence.py and expiry.py

`Placer` (placement.py) uses the same parts to start a lasting subscription at a chosen record.

The states of a read
--------------------

                     the start                  the end is
    STARTING --> SKIPPING ------> REPLAYING ------------------> FINISHED
       ^  |          |   is near    |    |      reached            ^
       |  |          |              |    | the end is reached,     | the window's end,
       |  |          |              |    v and the plan follows    | or the limit
       |  +----------|--------------|-> LIVE ----------------------+
       |   a tail    |              |    |
       +-------------+--------------+----+
        a restart: the subscription was deleted, a lease expired, or order could not be proved

SKIPPING happens only with a `since`. Any state can be paused (STOPPED), or end in an error (FAILED).

The states of a batch (`Stage`, in ordering.py)
-----------------------------------------------

                its head is read, and it is wanted
    ASKED ----------------------------------------------> LOADING --> LOADED --> acked and passed on
      |  |                                                   ^
      |  +--> PEEKED ----------------------------> QUEUED ---+ there is memory for it
      |         |  no witness will rule it out
      |         +--> a witness rules it out (also from QUEUED): acked unread
      +--> the reply is empty: forgotten

Glossary
--------

alone      A consume is alone if no other was unanswered while it was. It gets the oldest unleased records.
cutoff     The window's `since`, less the margin. A batch that starts before the cutoff is a witness.
disorder   The most by which a record's timestamp is older than that of a record before it in the log.
frontier   The first timestamp of the furthest batch so far. The next batches will follow that batch.
gap        A time in which records may be missing, repeated or out of order. The user is always told.
goal       The time up to which a read must have every record. For a replay, it is when the replay began.
head       The first bytes of a reply, which hold the batch's id and its first timestamp.
hole       Records that a consume reserved and then gave back, so that they come after later batches.
lease      One batch, from the request for it until its ack.
margin     The most disorder that k2tui assumes: `MARGIN_MS`, five minutes.
peek       To read only the head of a reply, and hang up. The batch stays leased, and can be fetched again.
recheck    A consume of one record as a suspect, to fetch any batch that K2 has leased to it unseen.
restart    Going on with the same read on a new subscription. A bookmark drops the records that come again.
suspect    A worker id with a consume that got no answer, and that K2 may still carry out.
tick       A counter that orders the requests and replies of one subscription. It is not a time.
witness    A batch that starts before the cutoff. Nothing before it can be in the window, so that is skipped.
"""

from k2tui.reading.placement import Placement, Placer, StartPoint
from k2tui.reading.plan import MARGIN_MS, MemoryBudget, Plan, Source, Tuning
from k2tui.reading.progress import END_OF_FILE, THE_LIMIT, Phase, Progress
from k2tui.reading.reader import Reader

__all__ = [
    "END_OF_FILE",
    "MARGIN_MS",
    "THE_LIMIT",
    "MemoryBudget",
    "Phase",
    "Placement",
    "Placer",
    "Plan",
    "Progress",
    "Reader",
    "Source",
    "StartPoint",
    "Tuning",
]
