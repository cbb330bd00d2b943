"""Redrives of every kind in a seeded order. A consumer that skips repeated ids must get each letter once."""

import json
import random
import signal
from collections import Counter

import pytest

from tests.cli.test_redrive import IDS_IN_DOUBT, NOON_MS, install_version_1_ledger, letter
from tests.support.waiting import wait_until

OLD = "old"  # the letters of the version 1 ledger, which only the machine that has it can recognise
BARE = "bare"  # letters with no id, whose origin a mended file would lose
GROUPS = ("red", "blue", BARE, OLD)
MACHINES = ("laptop", "desktop")


class Incident:
    """A dead-letter stream, what two machines do to it, and how often each letter should be handled."""

    def __init__(self, k2, call, spawn, folder, seed):
        self.k2, self.call, self.spawn, self.folder = k2, call, spawn, folder
        self.luck = random.Random(seed)
        self.orders = k2.add_stream("orders")
        self.letters = k2.add_stream("orders_dlq", map(letter, range(4)))
        self.names = {group: [] for group in GROUPS}
        self.expected = Counter()
        self.first_ids = {}
        self.dead_ids = set()
        self.mends = 0

        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("XDG_STATE_HOME", str(folder / "laptop"))
            install_version_1_ledger(self.letters, self.orders)
        for number, sent_id in enumerate(["sent-0", "sent-1", *IDS_IN_DOUBT]):
            content = letter(number)[1]
            self.orders.append([(NOON_MS, content, {"k2kit-id": sent_id})])
            self.expect(OLD, content)
        for number in range(12):
            self.add_letter(GROUPS[number % 2], f"letter-{number}", {"k2kit-id": f"first-{number}"})
            self.first_ids[f"letter-{number}"] = f"first-{number}"
        for name in ("alone", "twin", "twin", "twin"):
            self.add_letter(BARE, name, {}, NOON_MS + 60_000)

    def expect(self, group, name):
        self.names[group].append(name)
        self.expected[name] += 1

    def add_letter(self, group, name, headers, time_ms=None):
        time_ms = time_ms or self.letters.records()[-1][0] + 1
        own = {"group": group, "name": name, "k2kit-dlq-error": "timeout"}
        self.letters.append([(time_ms, b'{"mend":0}', headers | own)])
        self.expect(group, name)

    def handled(self):
        """What a consumer that skips repeated ids takes from the stream."""
        by_id = {}
        for _, content, headers in self.orders.records():
            by_id.setdefault(headers["k2kit-id"], (headers.get("name", content), headers))
        return list(by_id.values())

    def env(self, machine):
        return self.k2.env() | {"XDG_STATE_HOME": str(self.folder / machine)}

    def words(self, group, way):
        """The options that choose a group's letters, and that mend them in the given way."""
        chosen = ["-s", "orders_dlq", "-f", "not group=*" if group == OLD else f"group={group}"]
        self.mends += 1
        if way == "through" and group != OLD:
            return [*chosen, "--through", f"sed s/0/{self.mends}/"]
        if way == "file" and group not in (OLD, BARE):
            saved = self.call("replay", *chosen, "--json").objects
            path = self.folder / "mended.ndjson"
            path.write_text("".join(json.dumps(line | {"content": f"{self.mends}"}) + "\n" for line in saved))
            return ["--file", path]
        return chosen

    def redrive(self, machine, group, *more, way="plain", ending="finishes"):
        words = ["redrive", "--to", "orders", "--yes", *self.words(group, way), *more]
        if ending == "finishes":
            result = self.call(*words, env=self.env(machine))
            assert result.status == 0, result.err
        elif ending == "killed":
            self.kill_in_mid_request(machine, words)
        else:
            self.k2.script("produce", ending)
            self.call(*words, "--rate", "3", env=self.env(machine))
        self.k2.switches.scripts["produce"].clear()  # unused if there was nothing to send

    def kill_in_mid_request(self, machine, words):
        hold = self.k2.hold("produce")
        command = self.spawn(*words, "--rate", "3", env=self.env(machine))
        wait_until(lambda: hold.reached.is_set() or command.status is not None)
        command.signal(signal.SIGKILL).finish()
        hold.release()

    def die_again(self):
        alive = [
            (name, headers)
            for name, headers in self.handled()
            if "group" in headers and headers["k2kit-id"] not in self.dead_ids
        ]
        for name, headers in self.luck.sample(alive, min(len(alive), 3)):
            self.dead_ids.add(headers["k2kit-id"])
            new_name = f"{name}-death-{len(self.dead_ids)}"
            self.first_ids[new_name] = self.first_ids.get(name, headers["k2kit-id"])
            self.add_letter(headers["group"], new_name, headers, self.letters.records()[-1][0] + 1)

    def step(self, ending):
        group = self.luck.choice(GROUPS)
        machine = "laptop" if group == OLD else self.luck.choice(MACHINES)
        way = self.luck.choice(["plain", "through", "file"])
        if self.luck.random() < 0.3:
            self.redrive(machine, group)  # --again is for letters that have gone once
            self.redrive(machine, group, "--again", way=way, ending=ending)
            self.expected.update(self.names[group])
        else:
            self.redrive(machine, group, way=way, ending=ending)
        if self.luck.random() < 0.4:
            self.die_again()


@pytest.mark.parametrize("seed", [1, 2])
def test_each_letter_is_handled_once_and_once_more_for_each_again(k2, call, spawn, tmp_path, seed):
    incident = Incident(k2, call, spawn, tmp_path, seed)
    unknown_outcome, refused = 10212, 10204
    endings = ["killed"] * 2 + [unknown_outcome] * 5 + [refused] * 2 + ["finishes"] * 7
    incident.luck.shuffle(endings)
    for ending in endings:
        incident.step(ending)
    for group in GROUPS:
        for machine in ["laptop"] if group == OLD else MACHINES:
            incident.redrive(machine, group)

    handled = incident.handled()
    assert Counter(name for name, _ in handled) == incident.expected
    assert len(incident.orders.records()) > len(handled)  # so there were repeats to skip
    for name, headers in handled:
        assert headers.get("k2tui-original-id") == incident.first_ids.get(name) or "name" not in headers
