"""Hands out worker ids, and keeps track of those to which K2 may lease a batch unseen.

A consume that got no answer may still be carried out by K2, even after its retry was acked. That leases a
batch which nobody is reading. Such a worker id is a *suspect*. A *recheck* is another consume under that id,
which returns the batch if there is one.
"""

import math
from dataclasses import dataclass


@dataclass(slots=True)
class _Suspect:
    failed_at: float
    idle_since_tick: int = 0  # since when it has held no batch that we know of
    rechecked_at: float | None = None


class WorkerIds:
    def __init__(self) -> None:
        self._idle: list[str] = []  # those that are no suspects
        self._made = 0
        self._suspects: dict[str, _Suspect] = {}
        self._idle_suspects: dict[str, _Suspect] = {}

    @property
    def suspects(self) -> list[str]:
        return list(self._suspects)

    def is_suspect(self, worker: str) -> bool:
        return worker in self._suspects

    def take(self, last_alone: str | None = None) -> str:
        """Returns an idle id. `last_alone` is the worker that asked last, if it asked alone.

        That worker is used again even if it is a suspect, since any batch that it holds is simply the next.
        """
        if last_alone and last_alone in self._idle_suspects:
            del self._idle_suspects[last_alone]
            return last_alone
        if self._idle:
            return self._idle.pop()
        self._made += 1
        return f"k2tui-{self._made}"

    def free(self, worker: str) -> None:
        if worker in self._suspects:
            self._idle_suspects[worker] = self._suspects[worker]
        else:
            self._idle.append(worker)

    def note_unanswered(self, worker: str, now: float) -> None:
        self._suspects[worker] = _Suspect(now)

    def note_no_batch(self, worker: str, tick: int) -> None:
        """Notes that the worker holds no batch from `tick` on: its ack was sent, or its reply was empty."""
        if worker in self._suspects:
            self._suspects[worker].idle_since_tick = tick

    def due_for_recheck(self, now: float, lease_s: float, interval_s: float | None) -> str | None:
        """Returns a suspect whose unseen lease could soon expire.

        With `interval_s`, each suspect is also due at once, and then at intervals that double from that.
        """
        for worker, suspect in self._idle_suspects.items():
            if _is_old(suspect, now, lease_s):
                return worker
            if interval_s is None:
                continue
            if suspect.rechecked_at is None:
                return worker
            age_at_last_recheck_s = suspect.rechecked_at - suspect.failed_at
            if now - suspect.rechecked_at > max(interval_s, age_at_last_recheck_s):
                return worker
        return None

    def due_before_closing(self, now: float, lease_s: float, ended_at: float) -> str | None:
        """Returns a suspect that has not been rechecked since the read reached its end, or that is old."""
        for worker, suspect in self._idle_suspects.items():
            rechecked_at = -math.inf if suspect.rechecked_at is None else suspect.rechecked_at
            if rechecked_at < ended_at or _is_old(suspect, now, lease_s):
                return worker
        return None

    def take_for_recheck(self, worker: str, now: float, lease_s: float) -> int:
        """Reserves a suspect's id, and returns the tick since which it was idle.

        After half a lease this is its last recheck, and it stops being a suspect.
        """
        suspect = self._idle_suspects.pop(worker)
        suspect.rechecked_at = now
        if _is_old(suspect, now, lease_s):
            del self._suspects[worker]
        return suspect.idle_since_tick


def _is_old(suspect: _Suspect, now: float, lease_s: float) -> bool:
    return now - suspect.failed_at > lease_s / 2
