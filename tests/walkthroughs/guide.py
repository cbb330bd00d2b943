"""Follows docs/walkthroughs.md: presses the keys in each row, and looks for what the row says is seen."""

import re

from tests.support.docs import page
from tests.tui.harness import press, type_text, until
from tests.tui.running import settled

_KEYS = {"Enter": "enter", "Esc": "escape", "Ctrl+S": "ctrl+s", "↓": "down"}


def walkthroughs():
    """By title, each one's rows of what to do and what is seen."""
    sections = page("walkthroughs.md").split("\n## ")[1:]
    return {
        text.partition("\n")[0]: re.findall(r"^\| (<kbd>.*?) \| (.*) \|$", text, re.M) for text in sections
    }


async def follow(pilot, title):
    await settled(pilot)
    for do, see in walkthroughs()[title]:
        for key, text in re.findall(r"<kbd>(.*?)</kbd>|`(.*?)`", do):
            await (type_text(pilot, text) if text else press(pilot, _KEYS.get(key, key)))
        for expected in re.findall(r"`(.*?)`", see):
            await until(pilot, expected)
        await settled(pilot)
