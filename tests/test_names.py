"""A reader who meets the name of a type must be able to tell which one is meant."""

import ast
import re
from collections import defaultdict
from pathlib import Path

import k2tui

PACKAGE = Path(k2tui.__file__).parent


def type_names(source):
    """Yields a module's public classes and aliases. An alias is any name in CamelCase that is assigned."""
    for node in ast.parse(source).body:
        match node:
            case ast.ClassDef(name) if not name.startswith("_"):
                yield name
            case ast.Assign([ast.Name(name)]) | ast.AnnAssign(ast.Name(name)):
                if re.fullmatch(r"[A-Z]\w*[a-z]\w*", name):
                    yield name


def test_no_public_type_name_is_defined_twice_outside_the_emulator():
    modules = defaultdict(list)
    for path in PACKAGE.rglob("*.py"):
        if PACKAGE / "emulator" not in path.parents:
            for name in type_names(path.read_text(encoding="utf-8")):
                modules[name].append(path.relative_to(PACKAGE).as_posix())
    assert {"Record", "StartAt"} <= modules.keys()  # a class and an alias
    assert {name: paths for name, paths in modules.items() if len(paths) > 1} == {}
