"""What can be told of a file only from all of its chunks in order: whether it is whole, and in time order."""

from k2tui.capture.block import NO_TIME
from k2tui.capture.chunk import ParsedChunk
from k2tui.errors import FileError

_FALLS_FOR_EACH_RISE = 10  # in a file that is newest first, and not just a little out of order


class FileCheck:
    """Give `add` each parsed chunk in order, and then call `finish`."""

    def __init__(self, source: str) -> None:
        self.records = 0
        self._source = source
        self._manifest_row = 0  # of the latest manifest
        self._promised = 0  # the records that it counts
        self._shortfall: FileError | None = None
        self._last_time = NO_TIME
        self._rises = self._falls = 0

    @property
    def has_times(self) -> bool:
        """Whether any of the sampled records has a time."""
        return self._last_time != NO_TIME

    @property
    def is_newest_first(self) -> bool:
        return self._falls > _FALLS_FOR_EACH_RISE * self._rises

    def add(self, parsed: ParsedChunk) -> None:
        for row, manifest in zip(parsed.manifest_rows, parsed.manifests, strict=True):
            self._compare_count(self.records + row)
            self._manifest_row, self._promised = self.records + row, manifest.records or 0
        self.records += parsed.count
        for time in filter(None, parsed.sampled_times):
            if self._last_time != NO_TIME:
                self._rises += time > self._last_time
                self._falls += time < self._last_time
            self._last_time = time

    def finish(self) -> None:
        """Raises FileError if a manifest counts more records than follow it."""
        self._compare_count(self.records)
        if self._shortfall:
            raise self._shortfall

    def _compare_count(self, end_row: int) -> None:
        found = end_row - self._manifest_row
        if found < self._promised and not self._shortfall:
            self._shortfall = FileError(
                f"{self._source} has {found:,} of {self._promised:,} records: it was cut short or filtered.",
                "Copy it again. If you took records out, drop its manifest with `jq -c 'del(.k2tui)'`.",
            )
