"""`W` with no filter: chooses the streams to compare, shows what changed, and goes on to its records."""

from collections.abc import Awaitable, Callable
from weakref import WeakKeyDictionary

from k2tui.errors import UsageError
from k2tui.filters import bracketed, parse, with_window
from k2tui.model import Window
from k2tui.query import LiveQuery
from k2tui.query.changes import Change, ChangeKind
from k2tui.query.chart import ChartSpec
from k2tui.query.matches import FindRows
from k2tui.questions.changes import USUAL_SINCE, ChangesQuestion
from k2tui.reading import Plan
from k2tui.tui.actions.base import ActionGroup
from k2tui.tui.screens.changes import AccountChangesDialog, ChangesDialog, NextStep, ShownChanges
from k2tui.units import parse_duration
from k2tui.workspace.feed import Feed, RecordRef
from k2tui.workspace.view import View

_SHORTEST_HISTORY_MS = 15 * 60_000  # a tail that holds less has nothing to be compared with
_DEMO_SINCE = "12h"  # long enough to hold all of the demo's incidents

# So that going to a change's records and back does not wait for every stream to be compared again.
_last_shown = WeakKeyDictionary[View, tuple[object, ShownChanges]]()


class ChangeActions(ActionGroup):
    async def show(self, explain: Callable[[], Awaitable[None]]) -> None:
        """`explain` asks what is different about the matches of the tab on show."""
        view = self.workspace.view
        is_for_account = self.context.sidebar is not None and (
            view is None or self.context.launch.demo or not self._has_history(view)
        )
        if is_for_account and not await self._read_account():
            return
        while True:
            dialog = self._dialog()
            view, asked = self.view, self._what_is_asked()
            await self.app.push_screen_wait(dialog)
            if shown := dialog.shown:
                _last_shown[view] = asked, shown
            if dialog.choice is None:
                return
            step, change = dialog.choice
            if step is NextStep.WHOLE_ACCOUNT:
                await self._read_account()
            elif change:
                self._go_to(change, with_times=step is NextStep.WHY)
                if step is NextStep.WHY:
                    await explain()
                return

    def _has_history(self, view: View) -> bool:
        """Whether the tab holds enough to compare: any feed is a replay, or a tail that is old enough."""
        starts = [feed.window.since_ms for feed in view.feeds if not feed.plan.replay]
        if len(starts) < len(view.feeds):
            return True
        return any(start and start < self.workspace.now_ms() - _SHORTEST_HISTORY_MS for start in starts)

    def _dialog(self) -> ChangesDialog:
        workspace = self.workspace
        window = workspace.compared
        if window is not None and self.view.filter.is_empty:  # once the account is read, W covers it
            self.context.show(workspace.views[0])
            self.context.set_filter("")
        question = ChangesQuestion(window=window or Window(), clock=workspace.now_ms)
        widen_hint = ""
        if self.context.sidebar and not self.context.launch.demo:
            widen_hint = "all streams" if window is None else "other times"
        asked, earlier = _last_shown.get(self.view, (None, None))
        if asked != self._what_is_asked():
            earlier = None
        search, zone = self.view.search, self.context.zone
        return ChangesDialog(question, search, zone, self._note, widen_hint=widen_hint, earlier=earlier)

    def _what_is_asked(self) -> object:
        """Returns all that the answer depends on, apart from the records that keep arriving."""
        view = self.view
        return self.workspace.compared, view.filter, [(stream, stream.decoding) for stream in view.streams]

    async def _read_account(self) -> bool:
        """Reads the streams that are not open for long enough. Returns False if the user declines."""
        workspace = self.workspace
        is_demo = self.context.launch.demo
        targets = self.sidebar.streams.listed or await workspace.catalogue.all_targets()
        if not targets:
            raise UsageError("The account has no streams.", "Create one with a.")
        since = _DEMO_SINCE if is_demo else USUAL_SINCE
        since_ms = workspace.now_ms() - parse_duration(since)
        plan: Plan | None = Plan(Window(since_ms), replay=True)
        if not is_demo:  # reading the demo costs nothing, so there is no price to confirm
            dialog = AccountChangesDialog(workspace.catalogue, targets, None, self.context.zone)
            plan = await self.app.push_screen_wait(dialog)
        if plan is None:
            return False
        for target in targets:
            if not workspace.holds(target, plan.window):
                workspace.read(target, plan)
        workspace.compared = plan.window
        self.context.show(workspace.views[0])
        self.context.set_filter("")
        return True

    def _feed(self, change: Change) -> Feed:
        return next(feed for feed in self.view.feeds if feed.stream.name == change.stream)

    def _conditions(self, change: Change) -> str:
        typed = with_window(self.view.filter.expanded, Window(), {})
        if typed:
            typed = bracketed(typed)
        return " ".join(filter(None, [typed, change.conditions]))

    def _go_to(self, change: Change, *, with_times: bool) -> None:
        """Leaves the times out of the filter unless asked, so that the chart shows before and after."""
        feed = self._feed(change)
        capture = feed.capture
        conditions = self._conditions(change)
        if with_times:
            conditions = with_window(conditions, change.window, {})
        view = self.workspace.view_of(feed)
        self.context.show(view)
        self.context.set_filter(conditions)
        view.chart.spec = ChartSpec("p95", change.number) if change.number else ChartSpec()
        if capture:
            row = min(capture.first_row_from(change.at_ms), capture.end_row - 1)
            view.viewport.rest_on(RecordRef(feed, row))
        self.context.focus_records()

    async def _note(self, change: Change) -> None:
        feed = self._feed(change)
        row = await self._row_to_note(feed, change)
        earlier = feed.marks.note(row) or ""
        if change.summary not in earlier:
            feed.marks.mark(row, f"{earlier} {change.summary}".strip())
        self.app.notify(f"Noted on a record of {feed.title}. In the list, e writes the notes as a timeline.")

    async def _row_to_note(self, feed: Feed, change: Change) -> int:
        """Returns the change's first record or, if something stopped, the last one before."""
        text = self._conditions(change)
        has_ceased = change.window.since_ms is None or change.kind is ChangeKind.SILENCE
        window = Window(None, change.at_ms) if has_ceased else change.window
        wanted = parse(with_window(text, window, {}), now_ms=self.workspace.now_ms())
        live = LiveQuery(FindRows(), [feed.stream], self.workspace.workers, wanted)
        try:
            await live.wait()
        finally:
            live.close()
        rows = live.answer.rows
        if not len(rows):
            raise UsageError("No record of this change is captured, so there is none to put a note on.")
        if has_ceased:
            return rows[len(rows) - 1]
        return rows[0]
