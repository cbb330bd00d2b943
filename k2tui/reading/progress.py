"""How far a read has come, as users are shown it."""

from collections.abc import Sequence
from enum import StrEnum
from functools import reduce
from operator import and_

from msgspec import Struct

from k2tui.errors import K2tuiError, ServiceError
from k2tui.model import Gap, Window
from k2tui.units import plural

# Why a read has ended.
END_OF_STREAM = "reached the end of the stream"
THE_PRESENT = "reached the moment that it began"
END_OF_WINDOW = "reached the end of the window"
END_OF_FILE = "reached the end of the file"
THE_LIMIT = "reached the limit"
THE_SILENCE = "gave up waiting for K2"


class Phase(StrEnum):
    """From the least advanced to the most."""

    FAILED = "failed"
    STOPPED = "stopped"
    STARTING = "starting"
    SKIPPING = "skipping"
    REPLAYING = "replaying"
    LIVE = "live"
    FINISHED = "finished"

    @property
    def has_ended(self) -> bool:
        """Whether the read is over for good. A stopped one can resume."""
        return self in (Phase.FINISHED, Phase.FAILED)


class Progress(Struct, frozen=True):
    """A read at one moment."""

    phase: Phase = Phase.STARTING
    trouble: ServiceError | None = None  # the error of a request that is being retried
    behind: bool = False  # live, but records come faster than they are read
    unread: int = 0  # replies are empty, although lag says that so many records may be left
    records: int = 0
    bytes: int = 0  # downloaded
    billed_bytes: int = 0  # the record data asked for. That of skipped batches is an estimate
    rate: float = 0  # records a second, lately
    reached_ms: int | None = None  # the newest timestamp passed, also while skipping
    newest_ms: int | None = None  # that of the newest record delivered
    fraction: float | None = None  # of the skipping, and then of the replay
    seconds_left: float | None = None
    skipped_batches: int = 0
    covered: Window | None = None  # the time whose records were all delivered; open while live
    gaps: tuple[Gap, ...] = ()
    ending: str = ""  # why it finished, such as "reached the end of the stream"
    error: K2tuiError | None = None
    caveat: str = ""  # says so if the end rests on silence alone. Unlike a shortfall, that is no failure

    @property
    def is_loading(self) -> bool:
        """Whether it is getting on with past records. A read that is being retried may never finish."""
        return self.phase in (Phase.STARTING, Phase.SKIPPING, Phase.REPLAYING) and not self.trouble

    @property
    def shortfall(self) -> str:
        """Says what the records so far may lack. It is empty only when they are all that was asked for."""
        sentences = []
        if self.gaps:
            gaps = plural(len(self.gaps), "gap")
            sentences.append(f"The read had {gaps}: records may be missing or repeated.")
        has_caught_up = self.phase is Phase.LIVE and not (self.behind or self.trouble)
        if self.phase is Phase.FAILED:
            sentences.append("The read failed, so later records are left out.")
        elif self.phase is not Phase.FINISHED and not has_caught_up:
            sentences.append("The read has not reached its end, so later records are left out.")
        return " ".join(sentences)

    @classmethod
    def total(cls, reads: Sequence["Progress"]) -> "Progress":
        """Returns several reads as one, which has come as far as the least advanced of them."""
        if not reads:
            return cls()
        if len(reads) == 1:
            return reads[0]
        phase = min((read.phase for read in reads), key=list(Phase).index)
        slowest = [read for read in reads if read.phase is phase]
        windows = [read.covered for read in reads if read.covered]
        covered_by_all = unless_empty(reduce(and_, windows)) if windows else None
        reached = [read.reached_ms for read in slowest if read.reached_ms is not None]
        endings = dict.fromkeys(read.ending for read in reads)
        return cls(
            phase=phase,
            trouble=next((read.trouble for read in reads if read.trouble), None),
            behind=any(read.behind for read in reads),
            unread=sum(read.unread for read in reads),
            records=sum(read.records for read in reads),
            bytes=sum(read.bytes for read in reads),
            billed_bytes=sum(read.billed_bytes for read in reads),
            rate=sum(read.rate for read in reads),
            reached_ms=min(reached, default=None),
            newest_ms=max((read.newest_ms for read in reads if read.newest_ms is not None), default=None),
            fraction=min((read.fraction for read in slowest if read.fraction is not None), default=None),
            seconds_left=max((read.seconds_left or 0 for read in slowest), default=0) or None,
            skipped_batches=sum(read.skipped_batches for read in reads),
            covered=covered_by_all,
            gaps=tuple(gap for read in reads for gap in read.gaps),
            ending=" or ".join(endings) if phase is Phase.FINISHED else "",
            error=next((read.error for read in reads if read.error), None),
            caveat=next((read.caveat for read in reads if read.caveat), ""),
        )


def unless_empty(window: Window) -> Window | None:
    if window.since_ms is not None and window.until_ms is not None and window.until_ms <= window.since_ms:
        return None
    return window
