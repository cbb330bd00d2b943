"""The page where tokens are made."""

from k2tui.api.wire import TOKENS_PAGE

__all__ = ["TOKENS_PAGE"]
