"""docs/keys.md lists the keys that the app has, and no others."""

import re

from k2tui.tui.screens.help import key_sections
from k2tui.tui.text import spelled
from tests.support.docs import page

SECTIONS = {
    title: [(spelled(each.key), each.description) for each in bindings]
    for title, bindings in key_sections().items()
}


def test_the_page_has_every_key_under_its_heading():
    listed = {}
    for section in page("keys.md").split("\n## ")[1:]:
        rows = re.findall(r"^\| (`.+`) \| (.+) \|$", section, re.MULTILINE)
        if rows:
            listed[section.partition("\n")[0]] = [(re.findall("`(.+?)`", keys), does) for keys, does in rows]
    del listed["Five things to know"]
    assert listed == SECTIONS


def test_no_key_of_the_main_screen_has_two_meanings():
    sections = [rows for title, rows in SECTIONS.items() if not title.startswith("In ")]
    keys = [key for rows in [*sections, SECTIONS["In the records"]] for each, _ in rows for key in each]
    assert len(keys) == len(set(keys))
