"""What each release stored still opens whole, and the examples of its manual still run.

A release's folder holds files that its own code wrote. Never change them.
"""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from k2tui.config import Flags, Paths, Preferences, Profile, Profiles, load_settings
from k2tui.model import Decoding, Format
from tests.filters.matching import record, search
from tests.support.command import K2TUI
from tests.support.keyrings import MemoryKeyring, using
from tests.support.waiting import DEADLINE

RELEASE = Path(__file__).with_name("0.1.0")
EXAMPLES = RELEASE / "examples"
STREAM, ACCOUNT, LOCAL = "a" * 32, "f" * 32, "http://127.0.0.1:8788"


@pytest.fixture
def paths():
    paths = Paths.default()
    shutil.copytree(RELEASE / "config", paths.config)
    return paths


def test_profiles_and_their_keyring_entries(paths):
    assert Profiles(paths).saved == {
        "prod": Profile("0123456789abcdef" * 2, "orders", read_only=True, capture_limit="10GB"),
        "local": Profile(
            ACCOUNT, STREAM, f"{LOCAL}/k2/{STREAM}", f"{LOCAL}/client/v4", capture_limit=2_000_000
        ),
    }
    with using(MemoryKeyring()) as keyring:
        keyring.secrets = {("k2tui", "prod"): "one", ("k2tui", f"local at {LOCAL}/client/v4"): "two"}
        tokens = [load_settings(Flags(profile=name), {}, paths).token.reveal() for name in (None, "local")]
    assert tokens == ["one", "two"]


def test_preferences_also_after_a_change(paths):
    Preferences(paths, pytest.fail).add_history("new")
    saved = Preferences(paths, pytest.fail)
    assert (saved.theme, saved.filters) == ("k2-light", {"failed": "event-type=payment.failed"})
    assert saved.history == ["amount>100 -heartbeat", 'city="Zürich"', "new"]
    assert saved.columns(STREAM) == ["event-type", ".customer.city", ".items[].sku"]
    unwrapped = (("payload",), ("items", 0, "blob"))
    assert saved.decoding(STREAM) == Decoding(Format.PROTOBUF, "/srv/shop.pb", "shop.Order", unwrapped)
    assert saved.decoding("b" * 32) == Decoding(Format.MSGPACK)


def test_a_subscription_in_its_journal_is_deleted_by_the_next_read(k2, run):
    orders = k2.add_stream("orders")
    [entry] = RELEASE.glob("state/journal/*/*.json")
    orders.subscribe(entry.stem)
    here = {f"{LOCAL}/k2/{STREAM}": k2.endpoint(orders), STREAM: orders.id, ACCOUNT: k2.account_id}
    text = entry.read_text()
    for written, now in here.items():
        text = text.replace(written, now)
    copy = Paths.default().journal / entry.parent.name / entry.name
    copy.parent.mkdir(parents=True)
    copy.write_text(text)
    assert run("replay", "-s", "orders").status == 0
    assert (orders.names(), copy.exists()) == ([], False)


@pytest.mark.skipif(not shutil.which("bash"), reason="bash is not installed")
def test_its_commands(k2, tmp_path):
    examples = (EXAMPLES / "commands.sh").read_text() + (EXAMPLES / "local-k2.sh").read_text()
    script = f'set -eo pipefail\nk2tui() {{ {shlex.join(K2TUI)} "$@"; }}\n{examples}'
    options = {"env": os.environ | k2.env(), "cwd": tmp_path, "timeout": 3 * DEADLINE}
    ran = subprocess.run(["bash", "-c", script], capture_output=True, text=True, input="", **options)
    assert ran.returncode == 0, ran.stderr
    assert 'Z  {"id":2,"amount":250}\n' in ran.stdout
    assert ran.stdout.endswith("Z  hello\n")
    assert [content for _, content, _ in k2.streams["orders"].records()][2:] == [b"\xff\xfe", b'{"id":3}']


def test_its_local_k2():
    exec((EXAMPLES / "local-k2.txt").read_text(), {})  # it makes its own assertions


def test_its_filters():
    lines = [line.split(maxsplit=2) for line in (EXAMPLES / "records.txt").read_text("utf-8").splitlines()]
    records = [record(content, dict([header.split("=")])) for _, header, content in lines]
    promised = dict(line.split("\t") for line in (EXAMPLES / "filters.tsv").read_text("utf-8").splitlines())
    found = {
        text: ", ".join(lines[row][0] for row in search(text, records).rows) or "none" for text in promised
    }
    assert found == promised
