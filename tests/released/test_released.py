"""What each release stored still opens whole, and the examples of its manual still run.

A release's folder holds files that its own code wrote. Never change them.
"""

import os
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from k2tui.config import Flags, Paths, Preferences, Profile, Profiles, load_settings
from k2tui.demo.story import Story
from k2tui.emulator import LocalK2
from k2tui.model import Decoding, Format
from tests.filters.matching import record, search
from tests.released.records import RECORDS, RELEASES, START_MS
from tests.support.command import K2TUI
from tests.support.keyrings import MemoryKeyring, using
from tests.support.waiting import DEADLINE

SECOND = Path(__file__).with_name("0.2.0")
STREAM, ACCOUNT, LOCAL = "a" * 32, "f" * 32, "http://127.0.0.1:8788"

needs_bash = pytest.mark.skipif(not shutil.which("bash"), reason="bash is not installed")


@pytest.fixture(params=RELEASES, ids=lambda release: release.name)
def release(request):
    return request.param


@pytest.fixture
def paths(release):
    paths = Paths.default()
    shutil.copytree(release / "config", paths.config)
    return paths


@pytest.fixture
def served(tmp_path):
    """The local K2 on the folder that `serve --data` kept, an hour after its records were stored."""
    shutil.copytree(SECOND / "serve", tmp_path / "data")
    k2 = LocalK2(data=tmp_path / "data")
    k2.advance((START_MS - k2.now_ms()) / 1000 + 3600)
    with k2:
        yield k2


def run_script(text, k2, folder):
    """Returns what the script printed."""
    script = f'set -eo pipefail\nk2tui() {{ {shlex.join(K2TUI)} "$@"; }}\n{text}'
    options = {"env": os.environ | k2.env(), "cwd": folder, "timeout": 3 * DEADLINE}
    ran = subprocess.run(["bash", "-c", script], capture_output=True, text=True, input="", **options)
    assert ran.returncode == 0, ran.stderr
    return ran.stdout


def restore_journal_entry(entry, k2, stream, subscription_id=""):
    """Copies the entry into the user's journal, with this test's server and stream in it."""
    replacements = {
        f"{LOCAL}/k2/{STREAM}": k2.endpoint(stream),
        STREAM: stream.id,
        ACCOUNT: k2.account_id,
        "c" * 32: subscription_id,
    }
    text = entry.read_text()
    for written, now in replacements.items():
        text = text.replace(written, now)
    copy = Paths.default().journal / entry.parent.name / entry.name.replace(STREAM, stream.id)
    copy.parent.mkdir(parents=True)
    copy.write_text(text)
    return copy


def test_profiles_and_their_keyring_entries(release, paths):
    expected = {
        "prod": Profile("0123456789abcdef" * 2, "orders", read_only=True, capture_limit="10GB"),
        "local": Profile(
            ACCOUNT, STREAM, f"{LOCAL}/k2/{STREAM}", f"{LOCAL}/client/v4", capture_limit=2_000_000
        ),
    }
    if release == SECOND:
        expected["vault"] = Profile(ACCOUNT, token_command="echo three")
    assert Profiles(paths).saved == expected
    with using(MemoryKeyring()) as keyring:
        keyring.secrets = {("k2tui", "prod"): "one", ("k2tui", f"local at {LOCAL}/client/v4"): "two"}
        tokens = [load_settings(Flags(profile=name), {}, paths).token.reveal() for name in (None, "local")]
    assert tokens == ["one", "two"]


def test_preferences_also_after_a_change(release, paths):
    Preferences(paths, pytest.fail).add_history("new")
    saved = Preferences(paths, pytest.fail)
    assert (saved.theme, saved.filters) == ("k2-light", {"failed": "event-type=payment.failed"})
    assert saved.history == ["amount>100 -heartbeat", 'city="Zürich"', "new"]
    assert saved.columns(STREAM) == ["event-type", ".customer.city", ".items[].sku"]
    unwrapped = (("payload",), ("items", 0, "blob"))
    assert saved.decoding(STREAM) == Decoding(Format.PROTOBUF, "/srv/shop.pb", "shop.Order", unwrapped)
    assert saved.decoding("b" * 32) == Decoding(Format.MSGPACK)
    if release == SECOND:
        grouped = "select \"event-type\", count(*)\nfrom orders where city = 'Zürich' group by all"
        assert saved.queries == ["from orders", grouped]


def test_a_subscription_in_its_journal_is_deleted_by_the_next_read(release, k2, run):
    orders = k2.add_stream("orders")
    [entry] = release.glob("state/journal/*/*.json")
    orders.subscribe(entry.stem)
    copy = restore_journal_entry(entry, k2, orders)
    assert run("replay", "-s", "orders").status == 0
    assert (orders.names(), copy.exists()) == ([], False)


def test_a_half_placed_subscription_in_its_journal_is_reported_and_kept(k2, run):
    orders = k2.add_stream("orders")
    [entry] = SECOND.glob("state/journal/*/*.placing")
    restore_journal_entry(entry, k2, orders, orders.subscribe("billing-2").id)
    assert "billing-2. It is half-placed" in run("replay", "-s", "orders").err
    assert orders.names() == ["billing-2"]


def test_its_data_folder_has_its_records_and_its_consumers_place(served, run):
    orders = served.streams["orders"]
    in_time_order = sorted(RECORDS, key=lambda record: record.timestamp_ms)
    stored = [(record.timestamp_ms, record.content, record.headers) for record in in_time_order]
    assert (orders.records(), orders.lag("billing")) == (stored, 4)
    assert run("replay", "-s", "orders_dlq", "--count", env=served.env()).lines == ["6"]


def test_its_ledger_leaves_out_what_was_sent_and_keeps_the_ids_of_what_is_in_doubt(served, run):
    """Of six letters, 0 and 1 were sent. The reply for 2 and 3 was lost, but they were stored."""
    shutil.copytree(SECOND / "state/redrives", Paths.default().ledger.parent)
    redrive = run("redrive", "-s", "orders_dlq", "--to", "retries", "--yes", "--json", env=served.env())
    [report] = redrive.objects
    assert (redrive.status, report["left_out"], report["in_doubt_before"]) == (0, 2, 2)
    sent = [(content, headers["k2kit-id"]) for _, content, headers in served.streams["retries"].records()]
    assert [content for content, _ in sent] == [b'{"n":%d}' % n for n in (0, 1, 2, 3, 2, 3, 4, 5)]
    assert sent[4:6] == sent[2:4]


@needs_bash
def test_its_commands(release, k2, tmp_path):
    script = (release / "examples/commands.sh").read_text() + (release / "examples/local-k2.sh").read_text()
    printed = run_script(script, k2, tmp_path)
    assert 'Z  {"id":2,"amount":250}\n' in printed
    assert printed.endswith("Z  hello\n")
    assert [content for _, content, _ in k2.streams["orders"].records()][2:] == [b"\xff\xfe", b'{"id":3}']


@needs_bash
def test_its_commands_and_queries_on_the_demo(k2, tmp_path):
    Story(k2, scale=0.005)
    scripts = (SECOND / "examples/demo.sh").read_text().split("\n\n")
    for query in (SECOND / "examples/queries.sql").read_text().split("\n\n"):
        scripts.append(shlex.join(["k2tui", "sql", "--json", "--", query]))
    with ThreadPoolExecutor(4) as pool:  # most of a read is spent waiting for its end
        printed = list(pool.map(lambda script: run_script(script, k2, tmp_path), scripts))
    for expected in ('{"failed":', "cache hit for page:<*>", '"path":', '{"order_id":', '"sold":'):
        assert expected in "".join(printed)
    assert (tmp_path / "orders.parquet").read_bytes().startswith(b"PAR1")


def test_its_local_k2(release):
    exec((release / "examples/local-k2.txt").read_text(), {})  # it makes its own assertions


def test_its_consumer_on_a_local_k2(k2):
    now = k2.now_ms()
    k2.add_stream("orders", [(now, b'{"order_id":7}', {"event-type": "order.paid"})])
    consumer = [sys.executable, SECOND / "examples/local-consumer.txt"]
    printed = subprocess.check_output(consumer, env=os.environ | k2.env(), text=True, timeout=DEADLINE)
    assert printed == f"{now} order.paid 7\n"


def test_its_filters(release):
    examples = release / "examples"
    lines = [line.split(maxsplit=2) for line in (examples / "records.txt").read_text("utf-8").splitlines()]
    records = [record(content, dict([header.split("=")])) for _, header, content in lines]
    promised = dict(line.split("\t") for line in (examples / "filters.tsv").read_text("utf-8").splitlines())
    found = {
        text: ", ".join(lines[row][0] for row in search(text, records).rows) or "none" for text in promised
    }
    assert found == promised
