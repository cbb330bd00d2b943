"""A terminal inspector, command line and consumer library for Cloudflare K2 streams.

`k2tui.read` is the Python interface. It is loaded on first use, so that `import k2tui` takes no time.
"""

__version__ = "0.3.0"
__all__ = ["Answer", "Records", "read"]

TYPE_CHECKING = False  # type checkers know this name, and importing typing would be most of the start-up
if TYPE_CHECKING:
    from k2tui.questions.answer import Answer
    from k2tui.records import Records, read
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'k2tui' has no attribute {name!r}")
        from k2tui import records

        return getattr(records, name)
