"""Tells the user about an error that ends one action and not the app."""

from collections.abc import Iterator
from contextlib import contextmanager

from textual.dom import DOMNode

from k2tui.errors import K2tuiError


def report(node: DOMNode, error: K2tuiError) -> None:
    node.app.notify(str(error), severity="error", timeout=12)


@contextmanager
def reporting(node: DOMNode) -> Iterator[None]:
    """Ends the block with a notice if it raises one of k2tui's own errors."""
    try:
        yield
    except K2tuiError as error:
        report(node, error)
