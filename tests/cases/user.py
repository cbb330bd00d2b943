"""Works the whole app by its keys, and reads back what a user would see, paste or find on disk."""

from contextlib import asynccontextmanager, suppress
from pathlib import Path

from k2tui.capture import encode_lines
from k2tui.printable import printable
from k2tui.tui.themes import palette
from tests.tui.harness import press, screen_text, until
from tests.tui.running import context, listed, running, settled, view


@asynccontextmanager
async def using(settings=None, size=(110, 30), **launch):
    """The app, once it has read all that there is."""
    async with running(settings, size=size, **launch) as pilot:
        await settled(pilot)
        yield User(pilot)


def opened(records, **options):
    """The same on a saved file, which is written in the current folder."""
    path = Path("saved.ndjson")
    path.write_bytes(encode_lines(records))
    return using(file=path, **options)


def drawn(widget):
    return widget.render_lines(widget.size.region)


class User:
    def __init__(self, pilot):
        self.pilot, self.app, self.context = pilot, pilot.app, context(pilot)

    @property
    def screen(self):
        """Whatever else a test looks for, nothing on screen may be a control character."""
        text = screen_text(self.app)
        assert all(printable(line) == line for line in text.split("\n"))
        return text

    @property
    def rows(self):
        """The lines of the records list, each without its time, and with single spaces."""
        table = self.context.records.table
        lines = (line.text[2:-1].split() for line in drawn(table)[1 : len(table.viewport) + 1])
        return [" ".join(words[1:]) for words in lines if words]

    @property
    def detail(self):
        """The lines of the detail pane, with single spaces."""
        views = self.context.detail.query("RowsView")
        lines = (line.text[1:].split() for view in views for line in drawn(view))
        return [" ".join(words) for words in lines if words]

    @property
    def listed(self):
        return listed(self.pilot)

    def highlights(self, widget):
        fill = palette(self.app).match.bgcolor
        parts = (part for line in drawn(widget) for part in line)
        return [part.text for part in parts if part.style and part.style.bgcolor == fill]

    async def press(self, *keys):
        await press(self.pilot, *keys)

    async def sees(self, expected):
        """Waits for some text to be on screen, or for a function to return something true."""
        return await until(self.pilot, expected if callable(expected) else lambda: expected in self.screen)

    async def finds(self, **lines):
        """Waits for `rows` or `detail` to be just these lines."""
        with suppress(AssertionError):
            await self.sees(lambda: all(getattr(self, name) == lines[name] for name in lines))
        assert {name: getattr(self, name) for name in lines} == lines

    async def select(self, record):
        """Goes down the list to it."""
        await self.press("g", *"j" * self.listed.index(record))
        await self.sees(lambda: self.context.detail.record == record and self.detail[-1:] != ["Decoding…"])

    async def filter(self, text):
        """The records that match."""
        tab = view(self.pilot)
        self.context.records.box.apply(text)
        await self.sees(lambda: tab.filter.text == text and tab.search.snapshot().done)
        await self.sees(
            lambda: not self.context.records.is_refiltering and len(self.rows) == len(tab.viewport)
        )
        await settled(self.pilot)  # the record pane follows the list
        return self.listed

    async def copy(self, key="y"):
        """What goes to the terminal's clipboard."""
        self.app._clipboard = None
        await self.press(key)
        await self.sees(lambda: self.app.clipboard is not None)
        return self.app.clipboard

    async def export(self, name, *keys):
        """The file's bytes. `keys` choose which records."""
        await self.press("e")
        await self.sees("All that are captured")
        await self.press(*keys)
        self.app.screen.query_one("Input").value = name
        await self.press("ctrl+s")
        await self.sees(lambda: Path(name).exists() and self.app.screen is self.context.screen)
        return Path(name).read_bytes()
