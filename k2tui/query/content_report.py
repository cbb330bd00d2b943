"""What happened to the content of an answer's records: what was masked, and what could not be decoded."""

from collections import Counter
from collections.abc import Sequence

from msgspec import Struct, field

from k2tui.capture import Block
from k2tui.capture.encoded import assumed_schema_ids
from k2tui.model import Decoding
from k2tui.printable import printable
from k2tui.units import plural


class ContentReport(Struct):
    masked: Counter[str] = field(default_factory=Counter)  # pseudonyms by kind, and withheld records
    was_masked: bool = False
    undecoded: int = 0
    first_problem: str = ""
    schema_ids: set[str] = field(default_factory=set)  # of the Avro schemas that one was used in place of

    def add_masked(self, block: Block, rows: Sequence[int]) -> None:
        from k2tui.masking import WITHHELD, count_pseudonyms

        self.was_masked = True
        for column in (block.content_column, block.header_column):
            self.masked += count_pseudonyms(b"\n".join(column.select(rows)))
        self.masked += count_pseudonyms("\n".join(block.notes_among(rows).values()).encode(errors="replace"))
        self.masked += Counter({WITHHELD: len(set(block.withheld).intersection(rows))})

    def add_problems(self, block: Block, decoding: Decoding) -> None:
        self.schema_ids |= assumed_schema_ids(block, decoding)
        self.undecoded += len(block.problems)
        self.first_problem = self.first_problem or next(iter(block.problems.values()), "")

    def merge(self, other: "ContentReport") -> None:
        self.masked += other.masked
        self.was_masked |= other.was_masked
        self.schema_ids |= other.schema_ids
        self.undecoded += other.undecoded
        self.first_problem = self.first_problem or other.first_problem

    @property
    def found(self) -> str:
        """Such as `3,407 tokens, 212 card numbers`, or "" if nothing was recognised."""
        from k2tui.masking import describe_counts

        return describe_counts(self.masked)

    def sentences(self) -> list[str]:
        sentences = []
        if self.was_masked:
            from k2tui.masking import masked_sentences

            sentences += masked_sentences(self.masked)
        if self.undecoded_note:
            sentences.append(self.undecoded_note)
        return sentences

    @property
    def undecoded_note(self) -> str:
        """Says what could not be decoded, and what may have been decoded wrongly. It may be empty."""
        sentences = []
        if self.undecoded:
            count = plural(self.undecoded, "record")
            sentences.append(f"{count} could not be decoded. {printable(self.first_problem)}")
        if len(self.schema_ids) > 1:
            examples = " and ".join(sorted(self.schema_ids)[:2])
            sentences.append(
                f"Records name several Avro schemas, such as {examples}, but all were read with one, "
                "so values may be wrong. Give the registry's list of schemas as the schema."
            )
        return " ".join(sentences)
