"""Everything that k2tui does to get round Textual, each with its reason. Checked against 8.2.8."""

import asyncio
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import Any, TextIO, TypeVar, cast

from rich.segment import Segment
from rich.style import Style
from textual._compositor import Compositor
from textual.app import App
from textual.color import Color
from textual.content import Content
from textual.events import Event, Key, Paste
from textual.filter import LineFilter
from textual.geometry import Region
from textual.message_pump import MessagePump
from textual.notifications import SeverityLevel
from textual.strip import Strip
from textual.widget import Widget
from textual.worker import WorkerFailed

from k2tui.printable import printable, printable_lines

Result = TypeVar("Result")

_LONGEST_NOTICE = 600
_HANDOVER_S = 0.0003
_PASSES_A_KEY = 3  # up to its binding, up with what that posts, and through a dialog that this opens


class _ForgivingTerminal:
    def __init__(self, terminal: TextIO) -> None:
        self._terminal = terminal

    def write(self, text: str) -> int:
        with suppress(OSError):
            self._terminal.write(text)
        return len(text)

    def flush(self) -> None:
        with suppress(OSError):
            self._terminal.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._terminal, name)


@contextmanager
def guarded_terminal() -> Iterator[None]:
    """Ignore failed writes: when a terminal closes, Textual's writer dies and its queue blocks the app."""
    terminal = sys.__stderr__
    assert terminal is not None
    vars(sys)["__stderr__"] = _ForgivingTerminal(terminal)
    try:
        yield
    finally:
        vars(sys)["__stderr__"] = terminal


class _Colourless(LineFilter):
    """Textual answers NO_COLOR with shades of grey. This sends no colour, and keeps what colour meant."""

    def __init__(self, page: Color) -> None:
        super().__init__()
        self._page = page.brightness

    def apply(self, segments: list[Segment], background: Color) -> list[Segment]:
        return [Segment(text, style and _colourless(style, self._page)) for text, style, _ in segments]


@lru_cache(1024)
def _colourless(style: Style, page: float) -> Style:
    ink, fill = (Color.from_rich_color(colour).brightness for colour in (style.color, style.bgcolor))
    filled = style.bgcolor is not None and abs(fill - page) > 0.15
    faint = style.color is not None and not filled and abs(ink - page) < 0.3
    return style.without_color + Style(reverse=filled or None, dim=faint or None)


def _divide(strip: Strip, cuts: Iterable[int], divide: Any = Strip.divide) -> Sequence[Strip]:
    """An undivided Strip caches itself, so each line drawn would be garbage that stalls a later key."""
    cuts = [cut for cut in cuts if cut <= strip.cell_length]
    return [strip] if cuts == [strip.cell_length] else list(divide(strip, cuts))


def _renders(
    compositor: Compositor, crop: Region | None = None
) -> Iterator[tuple[Region, Region, list[Strip]]]:
    """Front to back, only the widgets that show in `crop`. Textual also draws those beside and behind it."""
    crop = crop or compositor.size.region
    for widget, (region, clip) in compositor.visible_widgets.items():
        shown = region.intersection(clip)
        if shown and shown.overlaps(crop):
            yield region, clip, widget.render_lines(shown.translate(-region.offset))
            if shown.contains_region(crop):
                return


Strip.divide = _divide  # type: ignore[method-assign, assignment]
Compositor._get_renders = _renders  # type: ignore[method-assign, assignment]


def retitle(widget: Widget, title: Content, subtitle: Content) -> None:
    """Setting `border_title` draws the whole widget again, and all that is in it. This draws one line."""
    (left, top), (width, height) = widget.content_offset, widget.outer_size
    if title != widget._border_title:
        widget._border_title = title
        widget.refresh(Region(-left, -top, width, 1))
    if subtitle != widget._border_subtitle:
        widget._border_subtitle = subtitle
        widget.refresh(Region(-left, height - 1 - top, width, 1))


def after_first_frame(widget: Widget, callback: Callable[[], object]) -> None:
    """While the app is starting, `call_after_refresh` may come before anything has been drawn."""

    async def wait() -> None:
        await cast("GuardedApp[Any]", widget.app).has_drawn.wait()
        callback()

    widget.run_worker(wait())


async def _drained(node: MessagePump) -> None:
    """Waits until `node` has handled the messages that it has now, or has gone."""
    reached = asyncio.get_running_loop().create_future()
    if node._task and node.message_queue_size and node.call_later(lambda: reached.set_result(None)):
        await asyncio.wait([reached, node._task], return_when=asyncio.FIRST_COMPLETED)


class GuardedApp(App[Result]):
    """Its notices are plain text, its keys act in order, and it raises a crash instead of printing it."""

    def __init__(self, page: Color) -> None:
        super().__init__()
        # Textual's other filter turns ANSI colours, of which our themes have none, into RGB in every line.
        self._filters = [_Colourless(page)] if self.no_color else []
        self._waiting_keys: deque[Key | Paste] = deque()
        self.has_drawn = asyncio.Event()

    def post_display_hook(self) -> None:
        if not self._batch_count:
            self.has_drawn.set()

    async def on_event(self, event: Event) -> None:
        if not isinstance(event, Key | Paste) or event.is_forwarded:
            await super().on_event(event)
            return
        self.app_focus = True
        self._waiting_keys.append(event)
        if len(self._waiting_keys) == 1:
            self.run_worker(self._press_keys_in_turn())

    async def _press_keys_in_turn(self) -> None:
        """Textual routes a key before the last has moved the focus, so `/timeout` typed fast would tail."""
        while self._waiting_keys:
            event = self._waiting_keys[0]
            await (self._press(event) if isinstance(event, Key) else super().on_event(event))
            self._waiting_keys.popleft()
        self.screen._on_timer_update()  # or the frame would wait up to 17 ms for Textual's timer

    async def _press(self, key: Key) -> None:
        is_typing = self.focused is not None and self.focused.check_consume_key("a", "a")
        # Outside a text box a key goes straight to its binding, which saves a turn of the loop per ancestor.
        is_apps = key.key in self._bindings.key_to_bindings
        if is_typing or is_apps or not await self._check_bindings(key.key):
            await super().on_event(key)
        elif len(self._waiting_keys) == 1 and self.focused:
            # Its refresh would reach the screen by messages, each waiting its turn behind a download.
            self.screen._dirty_widgets.add(self.focused)
            self.screen._on_timer_update()
            time.sleep(_HANDOVER_S)  # or the thread that writes the frame would wait for this one's core
        if not (is_typing and key.is_printable):
            for _ in range(_PASSES_A_KEY):
                await asyncio.sleep(0)
                for node in (self.focused or self.screen).ancestors_with_self:
                    await _drained(node)

    def notify(
        self,
        message: str,
        *,
        title: str = "",
        severity: SeverityLevel = "information",
        timeout: float | None = None,
        markup: bool = False,
    ) -> None:
        shown = printable_lines(message[:_LONGEST_NOTICE]) + ("…" if len(message) > _LONGEST_NOTICE else "")
        for earlier in [each for each in self._notifications if each.message == shown]:
            self._unnotify(earlier)  # or a key that is held down would fill the screen
        super().notify(shown, title=printable(title), severity=severity, timeout=timeout, markup=False)

    def on_load(self) -> None:
        # From Python 3.12 Textual makes every task start inside `create_task`, before its maker is ready.
        asyncio.get_running_loop().set_task_factory(None)

    async def run_async(self, **options: Any) -> Result | None:
        result = await super().run_async(**options)
        if self._exception:
            raise self._exception
        return result

    def _handle_exception(self, error: Exception) -> None:
        cause = error.error if isinstance(error, WorkerFailed) else error
        self._return_code = 1
        if self._exception is None:
            self._exception = cause if isinstance(cause, Exception) else error
            self._exception_event.set()
        self._close_messages_no_wait()
