"""The view of a record's content: a foldable tree, text, hex or base64."""

from base64 import b64encode
from enum import StrEnum
from typing import ClassVar

from textual.binding import Binding, BindingType
from textual.events import Click

from k2tui.decoding import Decoded, Kind
from k2tui.tui.widgets.detail.lines import Note, TextLines, TreeLines
from k2tui.tui.widgets.detail.rows import HexRows, LineRows, Place, Rows
from k2tui.tui.widgets.detail.subject import Member
from k2tui.tui.widgets.detail.view import RowsView


class Mode(StrEnum):
    """Pretty and raw show the decoded content. Hex and base64 show the stored bytes."""

    PRETTY = "pretty"
    RAW = "raw"
    HEX = "hex"
    BASE64 = "base64"


def content_rows(stored: bytes, decoded: Decoded, mode: Mode) -> Rows:
    if not stored:
        return LineRows(Note("This record has no content."))
    if mode is Mode.HEX:
        return HexRows(stored)
    if mode is Mode.BASE64:
        return LineRows(TextLines(b64encode(stored).decode()))
    if mode is Mode.PRETTY and decoded.kind is Kind.BINARY:
        return HexRows(decoded.data)
    text = decoded.data.decode(errors="surrogateescape")
    if mode is Mode.PRETTY and decoded.has_fields:
        return LineRows(TreeLines(text))
    return LineRows(TextLines(text, is_json=decoded.kind in (Kind.JSON, Kind.BAD_JSON)))


class ContentView(RowsView):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter,space", "fold", "Fold or unfold the field"),
        Binding("o", "fold_all", "Fold or unfold everything"),
    ]

    @property
    def subject(self) -> Member | None:
        """The JSON value under the cursor."""
        tree, place = self._tree, self.place
        return Member(tree.outline, place.line) if tree and place and place.line < len(tree.outline) else None

    @property
    def _tree(self) -> TreeLines | None:
        lines = self.rows.lines if isinstance(self.rows, LineRows) else None
        return lines if isinstance(lines, TreeLines) else None

    def action_fold(self) -> None:
        if (tree := self._tree) and (place := self.place) and tree.outline.node(place.line).is_branch:
            self._set_folded(place.line, not tree.is_folded(place.line))

    def action_fold_all(self) -> None:
        if (tree := self._tree) and (place := self.place):
            line = place.line
            while tree.outline.parent(line) > 0:
                line = tree.outline.parent(line)
            tree.fold_all(not tree.all_folded)
            self.show(self.rows, Place(line, 0))

    def action_find(self, step: int) -> None:
        if (tree := self._tree) and tree.has_folds and not self.filter.is_empty:
            tree.fold_all(False)
            self.show(self.rows, self.place)
        super().action_find(step)

    def action_left(self) -> None:
        tree, place = self._tree, self.place
        if self.left or not tree or not place:
            super().action_left()
        elif tree.outline.node(place.line).is_branch and not tree.is_folded(place.line):
            self._set_folded(place.line, True)
        elif (parent := tree.outline.parent(place.line)) > 0:
            self.action_move(self.rows.row_at(Place(parent, 0)) - self.cursor)

    def action_right(self) -> None:
        if (tree := self._tree) and (place := self.place) and tree.is_folded(place.line):
            self._set_folded(place.line, False)
        else:
            super().action_right()

    def on_click(self, click: Click) -> None:
        click.prevent_default()
        row = self.scroll_offset.y + click.y
        if row < len(self.rows):
            self.action_move(row - self.cursor)
            self.action_fold()

    def _set_folded(self, line: int, folded: bool) -> None:
        assert isinstance(self.rows, LineRows)
        assert self._tree
        self._tree.set_folded(line, folded)
        self.rows.redo_from(line)
        self.seek(Place(line, 0))
