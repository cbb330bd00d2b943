"""The one way to content: a block as the user is to see it.

Whatever shows or searches records gets its block from `visible`, through `StoredBlock.load`, `Capture.record`
or a query's driver. It then reads headers from the block, and content and fields with `filters.contents_of`,
or with `decoding.decode` for one record, under the same `Decoding`. Content is decoded, then masked if that
is on, and only then are fields found in it or extracted from it (`filters.field_documents`).

Only sending and lossless saving may go back to the bytes that were stored, by a name that ends in `as_sent`.
tests/test_one_way_to_content.py lists the modules that do.
"""

from collections.abc import Callable

from k2tui.capture.block import Block
from k2tui.model import Decoding, Masking, Record


def visible(block: Block, decoding: Decoding, read_cache: Callable[[], bytes] = bytes) -> Block:
    """Returns what the user may see of a stored block. Nothing is decoded or masked until it is read."""
    if decoding.masking is None:
        return block
    from k2tui.capture.masked import MaskedBlock  # a run with no masking need not compile its patterns

    return MaskedBlock(block, decoding, read_cache)


def visible_text(text: str, masking: Masking | None) -> str:
    """Returns what the user may see of a note, or of a message that may quote a value."""
    if masking is None or not text:
        return text
    from k2tui.masking import mask_text

    return mask_text(text, masking)


def visible_fields(objects: list[bytes], masking: Masking) -> list[bytes]:
    """Masks JSON objects of extracted fields, whose names may mark a secret that the content did not."""
    from k2tui.masking import Masker

    return Masker(masking).mask(objects)


def names_a_secret(name: str, masking: Masking | None) -> bool:
    """Whether a top-level field may be masked for its name."""
    if masking is None:
        return False
    from k2tui.masking.names import rule_for

    chosen = {field.keys[0].lower() for field in masking.fields if len(field.keys) == 1}
    return name.lower() in chosen or rule_for(name.encode()) is not None


def visible_record(record: Record, decoding: Decoding) -> Record:
    """Returns what the user may see of a stored record whose block is not at hand."""
    return visible(Block([record]), decoding).record(0)
