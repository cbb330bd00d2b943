"""The detail pane: one record's headers and content.

`layout` turns content into rows of a given width, `views` scrolls through them with a
cursor, and `pane` puts two views together. Each works on a few rows at a time, so size costs no delay.
"""

from k2tui.tui.widgets.detail.pane import DetailPane

__all__ = ["DetailPane"]
