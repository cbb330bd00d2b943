"""docs/local-k2.md: its examples run, and its tables tell the truth."""

import dataclasses
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from k2tui.demo.story import Story
from k2tui.emulator import LocalK2
from tests.emulator.wire import send
from tests.support.docs import examples, page

PAGE = "local-k2.md"


def test_the_python_example_runs():
    exec(examples(PAGE, "python")[-1], {})


@pytest.mark.skipif(sys.platform == "win32", reason="the example is for a POSIX shell")
def test_the_shell_example_runs_on_a_real_server(spawn):
    server = spawn("serve", "--port", 0)
    [export] = server.wait_until(lambda: server.lines)
    [shown], example = examples(PAGE, "console"), examples(PAGE, "sh")[0]
    assert re.sub(r":\d+/", ":8788/", export) == shown.splitlines()[1]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    printed = subprocess.check_output(["sh", "-ec", f"{export}\n{example}"], env=os.environ | {"PATH": path})
    assert printed.endswith(b"Z  hello\n")


def test_an_hour_is_copied_into_the_local_k2_and_a_consumer_runs_on_it(k2, run, spawn, tmp_path):
    Story(k2, scale=0.02)
    (save, _, file), (serve, _, _) = (line.partition(" > ") for line in examples(PAGE, "sh")[1].splitlines())
    (tmp_path / file).write_text(run(*save.split()[1:]).out)
    server = spawn(*serve.split()[1:], "--port", 0)
    [export] = server.wait_until(lambda: server.lines)
    local = os.environ | dict(pair.split("=") for pair in export.split()[1:])
    consumer = [sys.executable, "-c", examples(PAGE, "python")[0]]
    billed, again = (subprocess.check_output(consumer, env=local, text=True).splitlines() for _ in range(2))
    orders = k2.streams["orders"]
    sent = [
        f"{at} {headers['event-type']} {json.loads(content)['order_id']}"
        for at, content, headers in orders.records(orders.log.end - 1000)
    ]
    assert (billed, again) == (sent[-len(billed) :], [])
    assert 55 < (k2.now_ms() - int(billed[0].split()[0])) / 60_000 < 63
    assert "billing" not in k2.audit.touched


@pytest.mark.skipif(not shutil.which("node"), reason="needs Node")
def test_the_stand_in_sends_a_workers_bytes(k2, tmp_path):
    stream = k2.add_stream("orders", http={"enabled": False})
    config = json.loads(k2.write_stand_in(tmp_path).read_text())
    [binding] = json.loads(f"{{{examples(PAGE, 'jsonc')[0]}}}")["env"]["local"]["services"]
    worker = config["env"]["local"]
    assert worker["name"] == binding["service"]
    # Node has no cloudflare:workers, and all that the stand-in takes from it is `ctx` and `env`.
    source = (
        (tmp_path / config["main"])
        .read_text()
        .replace(
            'import { WorkerEntrypoint } from "cloudflare:workers";',
            f"class WorkerEntrypoint {{ ctx = {json.dumps(binding)}; env = {json.dumps(worker['vars'])} }}",
        )
    )
    source += """
        const bytes = new Uint8Array([1, 0, 255]);
        const good = [{ content: bytes.subarray(1), headers: { k: "é" } }, { content: bytes }];
        const large = Array(5).fill({ content: new ArrayBuffer(999_000) });
        const tooLarge = [...large, { content: new ArrayBuffer(10), headers: { k: "é".repeat(2500) } }];
        const mixed = [{ content: bytes }, { content: bytes.buffer }];
        for (const records of [good, large, tooLarge, mixed, [{ content: "text" }], []]) {
            console.log((await new K2Binding().send(records)).error?.code);
        }"""
    printed = subprocess.check_output(["node", "--input-type=module"], input=source.encode())
    assert printed.split() == [b"undefined", b"undefined", b"10206", b"10204", b"10204", b"10204"]
    stored = [record[1:] for record in stream.records()]
    assert stored == [(b"\0\xff", {"k": "é"}), (b"\1\0\xff", {}), *[(bytes(999_000), {})] * 5]


def test_each_listed_token_has_its_permission(k2, control, data):
    tokens = re.findall(r"^\| `(local-k2-\S+)`", page(PAGE), re.MULTILINE)
    query = f'{{viewer {{accounts(filter: {{accountTag: "{k2.account_id}"}}) {{__typename}}}}}}'
    allowed = [
        [
            control.using(token)("GET").status == 200,
            control.using(token)("DELETE", f"/{'f' * 32}").status == 200,
            data.using(token)("GET", "/subscriptions").status == 200,
            data.using(token)("POST", "/produce", {"records": [{"content": ""}]}).status == 200,
            not send("POST", f"{k2.api_base_url}/graphql", token, {"query": query}).json["errors"],
        ]
        for token in tokens
    ]
    assert allowed == [
        [1, 1, 1, 1, 1],
        [1, 0, 0, 0, 0],
        [1, 1, 0, 0, 0],
        [0, 0, 1, 0, 0],
        [0, 0, 0, 1, 0],
        [0, 0, 0, 0, 1],
    ]


def test_every_switch_is_listed():
    section = page(PAGE).partition("### Switches")[2].partition("\n## ")[0]
    switches = {field.name for field in dataclasses.fields(LocalK2().switches)}
    assert set(re.findall(r"`(\w+)`", section)) == switches - {"random", "scripts"}
