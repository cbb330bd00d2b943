"""A consumer whose every effect is a line in a file, and which dies without warning at a chosen step.

python -m tests.consumer.victim FOLDER STEP ENDPOINT TOKEN
"""

import asyncio
import os
import sys
from pathlib import Path

from k2tui.api import Backoff, StreamClient
from k2tui.consumer import Consumer, DeadLetter

POISON = 4
KILLED = 137


class Victim:
    def __init__(self, folder, fatal_step=None):
        self._folder = folder
        self._fatal_step = fatal_step
        self.options = {
            "worker_prefix": "victim",
            "max_records": 3,
            "failure_backoff": Backoff(0.001, 0.001),
            "dedupe": self,
            "dead_letter": DeadLetter(self.sink, after_attempts=2),
            "on_batch": lambda _: self._reach("received"),
            "on_nack": lambda _: self._reach("after nack"),
            "on_ack": lambda _: self._reach("after ack"),
        }

    def read(self, name):
        path = self._folder / name
        return path.read_text().split() if path.exists() else []

    async def handle(self, batch):
        for record in batch.records:
            if int(record.content) == POISON:
                raise ValueError("poison")
            self._write("handled", [record.text()])
        self._reach("end of handler")

    async def sink(self, letters):
        self._write("dead", [letter.record.text() for letter in letters])

    async def seen(self, subscription_id, ids):
        self._reach("reading ids")
        return set(self.read("stored")).intersection(ids)

    async def add(self, subscription_id, ids):
        self._write("stored", ids)

    def _write(self, name, words):
        self._reach(f"before {name}")
        with (self._folder / name).open("a") as file:
            print(*words, file=file)
        self._reach(f"after {name}")

    def _reach(self, step):
        if step == self._fatal_step:
            os._exit(KILLED)


async def _main(folder, step, endpoint, token):
    victim = Victim(Path(folder), step)
    async with StreamClient(endpoint[-32:], token, endpoint) as client:
        await Consumer(client, "billing", **victim.options).run(victim.handle)


if __name__ == "__main__":
    asyncio.run(_main(*sys.argv[1:]))
