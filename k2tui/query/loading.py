"""Fills a capture from a saved file, with the parsing shared among the workers."""

import asyncio
from collections import deque
from pathlib import Path

from k2tui.background import in_background
from k2tui.capture import Capture, PackedBlock, pack_chunk, read_chunks
from k2tui.errors import FileError
from k2tui.query.workers import Workers


async def load_saved(path: Path, capture: Capture, workers: Workers) -> None:
    """On a FileError, the capture holds the records before the damage."""
    chunks = read_chunks(path)
    flying: deque[asyncio.Task[tuple[list[PackedBlock], FileError | None]]] = deque()

    async def store_until(left: int) -> None:
        while len(flying) > left:
            blocks, damage = await flying.popleft()
            capture.append(blocks)
            if damage:
                raise damage

    try:
        while True:
            try:
                chunk = await in_background(lambda: next(chunks, None))
            except FileError:
                await store_until(0)
                raise
            if chunk is None:
                return await store_until(0)
            flying.append(asyncio.create_task(workers.run(pack_chunk, chunk)))
            await store_until(workers.width)
    finally:
        for task in flying:
            task.cancel()
        await asyncio.gather(*flying, return_exceptions=True)
