"""What k2tui does to get round Textual, each with its reason. Checked against 8.2.8, like terminal.py."""

import asyncio
import sys
import time
import traceback
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, TypeVar, cast

from rich.highlighter import Highlighter
from rich.segment import Segment
from rich.style import Style
from rich.text import Text
from textual._context import active_message_pump
from textual.app import App
from textual.await_complete import AwaitComplete
from textual.color import Color
from textual.content import Content
from textual.css.query import NoMatches
from textual.dom import DOMNode, NoScreen
from textual.errors import NoWidget
from textual.events import Event, InputEvent, Key, MouseDown, MouseUp, Paste
from textual.filter import LineFilter
from textual.geometry import Offset, Region
from textual.message import Message
from textual.message_pump import MessagePump
from textual.notifications import SeverityLevel
from textual.screen import ModalScreen, Screen
from textual.strip import Strip
from textual.widget import Widget
from textual.widgets import Input, OptionList, TextArea
from textual.worker import WorkerFailed

from k2tui.errors import K2tuiError
from k2tui.printable import printable, printable_lines
from k2tui.tui.text import with_stand_ins

if sys.platform != "win32":
    from k2tui.tui.terminal import TerminalDriver

AppResult = TypeVar("AppResult")

_LONGEST_NOTICE = 600
_ERROR_NOTICE_S = 12
_SAME_BUG_S = 60
# An input takes this many passes over the message queues: one to reach its binding, one for the
# message that the binding posts, and one for a dialog that the message opens.
_PASSES_AN_INPUT = 3
_SHUTDOWN_S = 3


class _Colourless(LineFilter):
    """For NO_COLOR, turns fills into reverse and faint text into dim. Textual would send greys."""

    def __init__(self, page: Color) -> None:
        super().__init__()
        self._page = page.brightness

    def apply(self, segments: list[Segment], background: Color) -> list[Segment]:
        plain = []
        for text, style, _ in segments:
            if style:
                style = _colourless(style, self._page)
            plain.append(Segment(text, style))
        return plain


@lru_cache(1024)
def _colourless(style: Style, page: float) -> Style:
    ink, fill = (Color.from_rich_color(colour).brightness for colour in (style.color, style.bgcolor))
    filled = style.bgcolor is not None and abs(fill - page) > 0.15
    faint = style.color is not None and not filled and abs(ink - page) < 0.3
    return style.without_color + Style(reverse=filled or None, dim=faint or None)


class _StandIns(Highlighter):
    """An Input passes the controls in its value on to the terminal, and a value may come from a file."""

    def highlight(self, text: Text) -> None:
        text.plain = with_stand_ins(text.plain)


def retitle(widget: Widget, title: Content, subtitle: Content) -> None:
    """Setting `border_title` draws the whole widget again, and all that is in it. This draws one line."""
    left, top = widget.content_offset
    width, height = widget.outer_size
    if title != widget._border_title:
        widget._border_title = title
        widget.refresh(Region(-left, -top, width, 1))
    if subtitle != widget._border_subtitle:
        widget._border_subtitle = subtitle
        widget.refresh(Region(-left, height - 1 - top, width, 1))


def write_to_terminal(app: App[Any], escape_sequence: str) -> None:
    """Textual has no public way to write one between its frames."""
    if app._driver is not None and not app.is_headless:
        app._driver.write(escape_sequence)


def after_first_frame(widget: Widget, callback: Callable[[], object]) -> None:
    """While the app is starting, `call_after_refresh` may come before anything has been drawn."""

    async def wait() -> None:
        await cast("GuardedApp[Any]", widget.app).has_drawn.wait()
        callback()

    widget.run_worker(wait())


async def _drained(node: MessagePump) -> None:
    """Waits until `node` has handled the messages that it has now, or has gone."""
    reached = asyncio.get_running_loop().create_future()
    has_messages = node.message_queue_size or node._pending_message  # the next one has left the queue
    if node._task and has_messages and node.call_later(lambda: reached.set_result(None)):
        await asyncio.wait([reached, node._task], return_when=asyncio.FIRST_COMPLETED)


def _scroll_to_cursor(editor: TextArea, scroll: Callable[..., Offset], *args: bool, **kwargs: bool) -> Offset:
    """An undo that hides the scrollbar scrolls before it moves the cursor, whose line may be gone."""
    line, _ = editor.cursor_location
    if line >= editor.document.line_count:
        return Offset(0, 0)
    return scroll(*args, **kwargs)


class GuardedApp(App[AppResult]):
    """An app that outlives its own bugs, handles input in order, and shows notices as plain text.

    A K2tuiError from a handler, an action, a worker, a timer or a widget's drawing becomes a notice.
    Under `run_async` any other error does too, and is kept in `bugs`. Under `run_test` it ends the app.
    """

    def __init__(self, page: Color) -> None:
        super().__init__()
        # Textual's other filter turns ANSI colours, of which our themes have none, into RGB in every line.
        self._filters = [_Colourless(page)] if self.no_color else []
        self._waiting_keys: deque[InputEvent | Paste] = deque()
        self.has_drawn = asyncio.Event()
        self.bugs: dict[str, Exception] = {}  # the first from each place in the code
        self._outlives_bugs = False
        self._quiet_until: dict[str, float] = {}
        self._dismissed: dict[Screen[Any], Callable[[], object]] = {}  # behind another, so not yet closed
        self._guard(self)

    async def run_async(self, *, quit: Callable[[], None] | None = None, **options: Any) -> AppResult | None:
        """Raises a crash instead of printing it. A thread calls `quit` on Ctrl+C or a closed terminal."""
        if quit and sys.platform != "win32":
            self.driver_class = cast(Any, partial(TerminalDriver, quit))
        self._outlives_bugs = True
        loop = asyncio.get_running_loop()
        handler = loop.get_exception_handler()
        loop.set_exception_handler(self._on_stray_error)
        try:
            result = await super().run_async(**options)
        finally:
            loop.set_exception_handler(handler)
        if self._exception:
            raise self._exception
        return result

    def on_load(self) -> None:
        # From Python 3.12 Textual makes every task start inside `create_task`, before its maker is ready.
        asyncio.get_running_loop().set_task_factory(None)

    def post_display_hook(self) -> None:
        if not self._batch_count:
            self.has_drawn.set()

    def action_suspend_process(self) -> None:
        if sys.platform != "win32" and isinstance(self._driver, TerminalDriver):
            self._driver.suspend_job()

    def restore_terminal(self) -> None:
        if sys.platform != "win32" and isinstance(self._driver, TerminalDriver) and self.is_running:
            self._driver.restore()

    async def _shutdown(self) -> None:
        """Textual waits for every widget's handler, and the clean-up waits for this."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_SHUTDOWN_S):
                await super()._shutdown()

    # Errors

    def _register_child(self, parent: DOMNode, child: Widget, before: int | None, after: int | None) -> None:
        if child not in self._registry:
            self._guard(child)
        super()._register_child(parent, child, before, after)

    def _guard(self, node: DOMNode) -> None:
        """Textual removes a widget whose handler fails, and draws no frame while one cannot be drawn."""
        own = vars(node)
        if isinstance(node, ModalScreen):
            own["_dispatch_message"] = partial(self._dispatch_to_dialog, node, node._dispatch_message)
        own["_dispatch_message"] = partial(self._dispatch_safely, node._dispatch_message)
        if isinstance(node, Widget):
            own["render_lines"] = partial(self._draw_safely, node.render_lines)
        if isinstance(node, Input):
            node.highlighter = node.highlighter or _StandIns()
        if isinstance(node, Screen):
            own["dismiss"] = partial(self._dismiss_once, node, node.dismiss)
        if isinstance(node, TextArea):
            own["scroll_cursor_visible"] = partial(_scroll_to_cursor, node, node.scroll_cursor_visible)
        if isinstance(node, OptionList):  # it cannot turn a page before it has been given room
            turn = node._move_page
            own["_move_page"] = lambda step: turn(step) if node._index_to_line else None

    async def _dispatch_safely(
        self, dispatch: Callable[[Message], Awaitable[None]], message: Message
    ) -> None:
        try:
            await dispatch(message)
        except Exception as error:  # noqa: BLE001 - the app goes on
            self._handle_exception(error)

    def _draw_safely(self, draw: Callable[[Region], list[Strip]], crop: Region) -> list[Strip]:
        try:
            return draw(crop)
        except Exception as error:  # noqa: BLE001 - the rest of the frame is drawn
            self._handle_exception(error)
            return [Strip.blank(crop.width, Style())] * crop.height

    def _on_stray_error(self, _: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        error = context.get("exception")
        if isinstance(error, Exception) and not isinstance(error, K2tuiError | ConnectionError):
            self._handle_exception(error)

    def _handle_exception(self, error: Exception) -> None:
        if isinstance(error, WorkerFailed) and isinstance(error.error, Exception):
            error = error.error
        if self._exit and isinstance(error, NoMatches):  # Textual mounts no more widgets once it is quitting
            return
        if not self._dom_ready:  # there is no screen yet to tell the user on
            self._crash(error)
        elif isinstance(error, K2tuiError):
            self._tell(str(error))
        elif self._outlives_bugs:
            self._note_bug(error)
        else:
            self._crash(error)
        with suppress(NoScreen):
            if isinstance(node := active_message_pump.get(None), Widget) and not node.screen.is_mounted:
                self.call_later(node.screen.dismiss)  # a dialog that could not be built

    def _note_bug(self, error: Exception) -> None:
        place = _place_of(error)
        now = time.monotonic()
        self.bugs.setdefault(place, error)
        if now >= self._quiet_until.get(place, now):  # one in a timer comes again and again
            self._quiet_until[place] = now + _SAME_BUG_S
            advice = "Your records are safe. A report is printed when you quit."
            self._tell(f"That failed, because of a bug in k2tui: {place}.\n{advice}")

    def _tell(self, text: str) -> None:
        """Shows an error, unless it is on show: a notice draws the screen again, which may fail again."""
        if _as_notice(text) not in (notice.message for notice in self._notifications):
            self.notify(text, severity="error", timeout=_ERROR_NOTICE_S)

    def _crash(self, error: Exception) -> None:
        self._return_code = 1
        if self._exception is None:
            self._exception = error
            self._exception_event.set()
        self._close_messages_no_wait()

    # Dialogs

    async def _dispatch_to_dialog(
        self, dialog: Screen[Any], dispatch: Callable[[Message], Awaitable[None]], message: Message
    ) -> None:
        """Drops what a closed dialog's controls sent last, which could start a worker as its widgets go."""
        if message.control is None or dialog in self._screen_stack:
            await dispatch(message)

    def _dismiss_once(
        self, screen: Screen[Any], dismiss: Callable[[Any], AwaitComplete], result: object = None
    ) -> AwaitComplete:
        """Textual's `dismiss` closes whichever screen is in front, even if this one has gone already."""
        if screen not in self._screen_stack[1:]:
            return AwaitComplete()
        if screen is not self.screen:
            self._dismissed.setdefault(screen, partial(screen.dismiss, result))
            return AwaitComplete()
        # Workers and timers would go on to update widgets that are gone.
        for node in screen.walk_children(with_self=True):
            self.workers.cancel_node(node)
            for timer in node._timers:
                timer.stop()
        closing = dismiss(result)
        if behind := self._dismissed.pop(self.screen, None):
            behind()
        return closing

    # Input

    async def on_event(self, event: Event) -> None:
        if not isinstance(event, InputEvent | Paste) or event.is_forwarded:
            await super().on_event(event)
            return
        self._waiting_keys.append(event)
        if len(self._waiting_keys) == 1:
            self.run_worker(self._handle_input_in_turn, group="input")  # type: ignore[arg-type]

    async def _handle_input_in_turn(self) -> None:
        """Textual routes a key before the last has moved the focus, so `/timeout` typed fast would tail."""
        while self._waiting_keys:
            await self._dispatch_safely(self._handle_input, self._waiting_keys[0])
            self._waiting_keys.popleft()
        self.screen._on_timer_update()  # or the frame would wait up to 17 ms for Textual's timer

    async def _handle_input(self, event: Any) -> None:
        if not self.screen.is_mounted:  # it was typed ahead
            await self.screen._mounted_event.wait()
            await self._settle()
        if isinstance(event, Key | Paste):
            self.app_focus = True
        if isinstance(event, Key):
            await self._press(event)
            return
        with suppress(NoScreen):  # the widget under the mouse has gone since the last frame
            await super().on_event(event)
        if isinstance(event, Paste):
            await self._settle()
        if isinstance(event, MouseDown | MouseUp):
            with suppress(NoWidget):
                await self._settle(self.get_widget_at(event.x, event.y)[0])

    async def _press(self, key: Key) -> None:
        box = None  # the focused widget, if it takes text
        if self.focused and self.focused.check_consume_key("a", "a"):
            box = self.focused
        if box and key.is_printable and box.check_consume_key(key.key, key.character):
            await super().on_event(key)
            await _drained(box)
            return
        # Outside a text box a key goes straight to its binding, which saves a turn of the loop per ancestor.
        # So does a control key in one, or ctrl+u could clear the text that is pasted after it.
        is_for_box = box and not (key.is_printable or key.key.startswith("ctrl+"))
        is_direct = not is_for_box and key.key not in self._bindings.key_to_bindings
        if not (is_direct and await self._check_bindings(key.key)):
            await super().on_event(key)
        elif len(self._waiting_keys) == 1 and self.focused:
            # Draws now, since a refresh sent by messages would wait behind a download's tasks.
            self.screen._dirty_widgets.add(self.focused)
            self.screen._on_timer_update()
        await self._settle()

    async def _settle(self, clicked: Widget | None = None) -> None:
        """Waits until the last input has had its effect."""
        if clicked:
            for node in clicked.ancestors_with_self:
                await _drained(node)
        for _ in range(_PASSES_AN_INPUT):
            await asyncio.sleep(0)
            for node in (self.focused or self.screen).ancestors_with_self:
                await _drained(node)

    # Notices

    def notify(
        self,
        message: str,
        *,
        title: str = "",
        severity: SeverityLevel = "information",
        timeout: float | None = None,
        markup: bool = False,
    ) -> None:
        shown = _as_notice(message)
        for earlier in [notice for notice in self._notifications if notice.message == shown]:
            self._unnotify(earlier)  # or a key that is held down would fill the screen
        super().notify(shown, title=printable(title), severity=severity, timeout=timeout, markup=False)


def _as_notice(text: str) -> str:
    notice = printable_lines(text[:_LONGEST_NOTICE])
    if len(text) > _LONGEST_NOTICE:
        notice += "…"
    return notice


def _place_of(error: Exception) -> str:
    """Returns `ValueError at store.py:12`. The error's message is left out, since it may hold a token."""
    frames = traceback.extract_tb(error.__traceback__)
    ours = [
        frame for frame in frames if "k2tui" in Path(frame.filename).parts[-4:] and frame.filename != __file__
    ]
    where = [f"{Path(frame.filename).name}:{frame.lineno}" for frame in (ours or frames)[-1:]]
    return " at ".join([type(error).__name__, *where])
