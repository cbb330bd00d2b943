"""Only sending and lossless saving may read a record as it was stored. All else gets `capture.visible`."""

import ast
from pathlib import Path

import k2tui

PACKAGE = Path(k2tui.__file__).parent

# These are below the accessor, or never show a record: they fetch, store or serve them.
BELOW = {"api", "capture", "consumer", "demo", "emulator", "reading", "temporary"}
# Besides the names that end in `as_sent`, these give stored records.
SOURCES = {"SentBlock", "LazyBlock", "Block.unpack", "chunk.parse"}

ALLOWED = {
    "cli/produce.py": "sends",
    "cli/redrive.py": "sends",
    "cli/serve.py": "loads the local K2",
    "query/arrivals.py": "gives a file's blocks to `visible`, and packs records into a capture",
    "query/export.py": "gathers records for a redrive",
    "query/formats.py": "asks only where a file's lines were, and whether they name their stream",
    "tui/actions/viewing.py": "keeps a marked record, to find it again",
    "tui/screens/redrive.py": "sends",
    "workspace/feed.py": "offers the stored record to the modules in this table",
    "workspace/marks.py": "finds marked records again by their hashes",
    "workspace/position.py": "finds a record again in K2",
    "workspace/unhandled.py": "saves records that are to be sent again",
}


def stored_reads(source):
    """Returns the names in `source` through which it reads stored records."""
    names = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Name):
            names.add(node.id)
        elif isinstance(node, ast.keyword) and node.arg:
            names.add(node.arg)
        elif isinstance(node, ast.Attribute):
            names |= {node.attr, ast.unparse(node)}
    return {name for name in names if name in SOURCES or (name.endswith("as_sent") and "." not in name)}


def test_the_check_sees_each_way_to_stored_records():
    source = "a.block.as_sent.contents; capture.record_as_sent(1); Block.unpack(b); capture.record(1)"
    assert stored_reads(source) == {"as_sent", "record_as_sent", "Block.unpack"}


def test_only_sending_and_lossless_saving_read_stored_records():
    readers = {}
    for path in PACKAGE.rglob("*.py"):
        module = path.relative_to(PACKAGE)
        if module.parts[0] not in BELOW and (names := stored_reads(path.read_text(encoding="utf-8"))):
            readers[module.as_posix()] = names
    assert {module: names for module, names in readers.items() if module not in ALLOWED} == {}
    assert "tui/screens/redrive.py" in readers
