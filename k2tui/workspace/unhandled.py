"""The records that a stuck consumer has not acked, and that its new subscription will leave out."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from k2tui.capture import Capture
from k2tui.capture.saved import encode_rows
from k2tui.errors import FileError
from k2tui.query.export import whole_file


@dataclass(frozen=True)
class UnhandledRecords:
    consumer: str  # the name of its subscription
    capture: Capture
    rows: range
    is_approximate: bool = False  # the capture lacks some records, so the consumer's place is a guess

    async def save(self, path: Path, report: Callable[[int], None]) -> int:
        """Writes them as they were sent, to a new file, and returns how many. A failure leaves no file."""
        row = self.rows.start
        with whole_file(path, overwrite=False) as file:
            while row < self.rows.stop:
                if row < self.capture.first_row:
                    raise FileError(
                        "The capture is full, and has dropped some of those records.",
                        "Nothing was saved. Raise the capture limit, and find the consumer again.",
                    )
                stored = self.capture.block_at(row)
                end_row = min(stored.end_row, self.rows.stop)
                rows_in_block = range(row - stored.first_row, end_row - stored.first_row)
                file.write(encode_rows(stored.load().as_sent, rows_in_block))
                row = end_row
                report(row - self.rows.start)
                await asyncio.sleep(0)  # lets the screen draw, and the user cancel
        return len(self.rows)
