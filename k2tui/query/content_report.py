"""What happened to the content of an answer's records: what was masked, and what could not be decoded."""

from collections import Counter
from collections.abc import Sequence

from msgspec import Struct, field

from k2tui.capture import Block
from k2tui.printable import printable
from k2tui.units import plural


class ContentReport(Struct):
    masked: Counter[str] = field(default_factory=Counter)  # pseudonyms by kind, and withheld records
    was_masked: bool = False
    undecoded: int = 0
    first_problem: str = ""

    def add_masked(self, block: Block, rows: Sequence[int]) -> None:
        from k2tui.masking import WITHHELD, count_pseudonyms

        self.was_masked = True
        for column in (block.content_column, block.header_column):
            self.masked += count_pseudonyms(b"\n".join(column.select(rows)))
        self.masked += count_pseudonyms("\n".join(block.notes_among(rows).values()).encode(errors="replace"))
        self.masked += Counter({WITHHELD: len(set(block.withheld).intersection(rows))})

    def add_problems(self, block: Block) -> None:
        self.undecoded += len(block.problems)
        self.first_problem = self.first_problem or next(iter(block.problems.values()), "")

    def merge(self, other: "ContentReport") -> None:
        self.masked += other.masked
        self.was_masked |= other.was_masked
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
        if self.undecoded:
            sentences.append(self.undecoded_note)
        return sentences

    @property
    def undecoded_note(self) -> str:
        """Says how many records could not be decoded, and why the first could not. Empty if all could."""
        if not self.undecoded:
            return ""
        return f"{plural(self.undecoded, 'record')} could not be decoded. {printable(self.first_problem)}"
