"""The library as its page in the docs presents it."""

import os
import signal
import subprocess
import sys

import pytest

from tests.released.records import RELEASES
from tests.support.docs import examples
from tests.support.waiting import DEADLINE, wait_until

# By their text, so that an example that has not changed runs once.
EXAMPLES = {(release / "examples/library.txt").read_text(): release.name for release in RELEASES}
EXAMPLES[examples("library.md", "python")[0]] = "docs"


def test_importing_loads_no_interface_and_no_extra():
    script = "import sys, k2tui.consumer; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "k2tui.consumer" in loaded
    assert not loaded & {"textual", "rich", "redis", "aiohttp", "keyring", "k2tui.account"}


@pytest.mark.skipif(sys.platform == "win32", reason="Ctrl+C cannot be sent to one process")
@pytest.mark.parametrize("example", EXAMPLES, ids=EXAMPLES.get)
def test_the_example_runs(k2, orders, example):
    dlq = k2.add_stream("dlq")
    env = {"CLOUDFLARE_API_TOKEN": k2.token, "ORDERS_ID": orders.id, "DLQ_ID": dlq.id}
    env |= {"ORDERS_ENDPOINT": k2.endpoint(orders), "DLQ_ENDPOINT": k2.endpoint(dlq)}
    with subprocess.Popen(
        [sys.executable, "-c", example],
        env=os.environ | env,
        stdout=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job ignores it
    ) as process:
        try:
            wait_until(lambda: process.poll() is not None or (dlq.records() and not orders.lag("billing")))
            process.send_signal(signal.SIGINT)
            printed, _ = process.communicate(timeout=DEADLINE)
        finally:
            process.kill()
    assert process.returncode == 0
    assert set(printed.splitlines()) == {"order 1: 19.90 EUR", "order 3: 5.00 EUR"}
    ((_, content, headers),) = dlq.records()
    assert (content, headers["k2kit-dlq-error"]) == (b'{"id":2}', "KeyError: 'total'")
