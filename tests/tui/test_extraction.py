import shlex

from k2tui.capture import encode_lines
from k2tui.capture.saved import Manifest, SavedStream, with_manifest
from k2tui.config import Paths, Preferences
from k2tui.model import Decoding, Record
from k2tui.reading import Plan
from k2tui.tui.screens.extraction import ExtractionDialog
from k2tui.workspace.report import view_command
from tests.support.kinds_of_records import otlp_log, records
from tests.tui.harness import press, screen_text, show, type_text, until
from tests.tui.running import context, running, settings_for, settled, view

TOOK = r"took (?P<ms>\d+)"
RUNAWAY = "(?P<slow>(x|xx)+)$"


async def test_an_extraction_is_tried_applied_remembered_and_shared(k2):
    stream = k2.add_stream("orders", [(k2.now_ms() - 1000, b"it took 481 long", {})])
    async with running(settings_for(k2, "orders"), plan=Plan(replay=True)) as pilot:
        await settled(pilot)
        context(pilot).screen.action_run("ViewActions", "extract_fields")
        await until(pilot, "Expression")
        await type_text(pilot, TOOK)
        await until(pilot, "✓ ms  481")
        await press(pilot, "enter")
        await until(pilot, " MS ")
        assert shlex.split(view_command(view(pilot), k2.now_ms()).text)[-2:] == ["--extract", TOOK]
    assert Preferences(Paths.default(), print).decoding(stream.id) == Decoding(extract=(TOOK,))


async def test_a_slow_expression_is_refused_and_an_emptied_one_is_let_go():
    given = Decoding(extract=(RUNAWAY,))
    async with show(ExtractionDialog("orders", given, Record(0, b"x" * 80 + b"!"))) as pilot:
        await press(pilot, "enter")
        await until(pilot, lambda: pilot.app.screen.query_one("#problem").display)
        await press(pilot, "shift+tab", "ctrl+u", "enter")
        assert await until(pilot, lambda: pilot.app.results) == [Decoding()]


async def test_a_received_slow_extraction_leaves_the_app_usable(tmp_path):
    manifest = Manifest(1, (SavedStream("logs", decoding=Decoding(extract=(RUNAWAY,))),))
    path = tmp_path / "received.ndjson"
    path.write_bytes(with_manifest(encode_lines([Record(1, b"x" * 80 + b"!")], "logs"), manifest))
    async with running(file=path) as pilot:
        await until(pilot, "✗ not read")
        assert "xxxxxxxx" in screen_text(pilot.app)


async def test_columns_come_before_the_start_of_a_nested_record(tmp_path):
    path = tmp_path / "otlp.ndjson"
    path.write_bytes(encode_lines(records(otlp_log, per_minute=1)))
    async with running(file=path, size=(130, 30)) as pilot:
        await until(pilot, "SEVERITYTEXT  STATUS_CODE  HTTP.ROUTE  BODY")
