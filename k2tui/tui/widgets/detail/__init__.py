"""The detail pane: one record's headers and content.

`lines` says what there is to show, `rows` lays it out for a width, `view` scrolls through it with a
cursor, and `pane` puts two views together. Each works on a few rows at a time, so size costs no delay.
"""

from k2tui.tui.widgets.detail.pane import DetailPane

__all__ = ["DetailPane"]
