"""Offers and resumes a run that ended with unsaved notes, and lists the notes."""

from k2tui.capture.visible import visible_text
from k2tui.errors import UsageError
from k2tui.tui.actions.base import ActionGroup, palette_action
from k2tui.tui.actions.sharing import ShareActions
from k2tui.tui.context import Outcome
from k2tui.tui.text import safe
from k2tui.tui.times import brief
from k2tui.tui.widgets.records_pane import message
from k2tui.units import format_duration, now_ms, plural
from k2tui.workspace.resume import resume
from k2tui.workspace.resume_file import EndedRun, claim_latest, kept_runs

_NOTICE_S = 30


class ResumeActions(ActionGroup):
    TITLE = "Everywhere"

    @palette_action("Resume the last run that ended with unsaved notes")
    async def resume_last_run(self) -> None:
        """Ends the app, which is then started again with that run's profile and modes."""
        if self.context.launch.demo:
            raise UsageError("The demo keeps no notes between runs.", "Quit, and run: k2tui --resume")
        claim_latest(kept_runs(self.workspace.paths)).folder.release(keep_contents=True)
        if await ShareActions(self.context).may_drop(self.workspace.feeds, "Leave this run?"):
            self.workspace.keeper.discard()
            self.app.exit(Outcome.RESUME)

    @palette_action("List the notes, with those whose records are gone")
    def list_notes(self) -> None:
        from k2tui.tui.screens.dialog import TextDialog

        now = self.workspace.now_ms()
        lines = []
        for feed in self.workspace.feeds:
            for marks, remark in (
                (feed.marks.strays, " (not among these records)"),
                (feed.marks.captured, ""),
            ):
                for record, note in marks:
                    if note:
                        time = brief(record.timestamp_ms, self.context.zone, now, dated=True)
                        place = f"{feed.title}, {time}" if record.timestamp_ms else feed.title
                        lines.append(f"{place}{remark}: {visible_text(note, self.workspace.masking)}")
        if not lines:
            raise UsageError("There are no notes.", "Press m to write one on the selected record.")
        self.app.push_screen(TextDialog("Notes", "\n".join(lines)))

    async def reopen(self, ended: EndedRun) -> None:
        self.context.records.say(message("Resuming…", ended.run.summary))
        notices = await resume(self.workspace, ended)
        self.context.records.say(message("Every tab is closed"))
        self.context.redraw()
        self.context.focus_records()
        self.app.notify("\n".join([f"Resumed {ended.run.summary}.", *notices]), timeout=12)
        self.offer()

    def offer(self) -> None:
        """Says on the first screen what can be resumed, and names any file that cannot."""
        runs = kept_runs(self.workspace.paths)
        for problem in runs.problems:
            self.app.notify(str(problem), severity="warning", timeout=_NOTICE_S)
        if not runs.ended:
            return
        latest, *earlier = runs.ended
        age = format_duration(max(now_ms() - latest.changed_ms, 0) / 1000)
        offer = f"Left unsaved {age} ago: {latest.run.summary}."
        offer += " To reopen that run, press ctrl+p and choose Resume, or run k2tui --resume."
        if earlier:
            offer += f" {plural(len(earlier), 'earlier run')} can be resumed after it."
        self.context.records.offer = safe(offer, "$text-warning")
        is_pane_free = self.workspace.settings.token and not self.context.screen.has_class("-reading")
        if self.context.launch.files or not is_pane_free:
            self.app.notify(offer, severity="warning", timeout=_NOTICE_S)
