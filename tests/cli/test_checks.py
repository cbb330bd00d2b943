"""`--fail-if-any`, and the recipes in docs/checks.md."""

import json
import shlex
import subprocess

import pytest

from k2tui.units import USD_PER_BYTE
from tests.support.docs import examples, page

PAGE = "checks.md"
UNABLE = "Check failed: could not look at everything."
CRON, GATE = (shlex.split(example.replace("$VERSION", "b"))[1:] for example in examples(PAGE, "sh"))


def requests(k2, status, count):
    return [(k2.now_ms(), json.dumps({"status": status, "version": "b"}).encode(), {})] * count


@pytest.fixture
def edge(k2):
    return k2.add_stream("edge", requests(k2, 200, 100))


def verdict(outcome):
    return outcome.status, outcome.err.splitlines()[-1]


def test_it_fails_by_finding_something(k2, call, edge):
    check = ("-s", "edge", "-f", "status>=500", "--fail-if-any")
    assert call("replay", *check).status == 0
    edge.append(requests(k2, 503, 3))
    for options in ([], ["--count"], ["--top", "version"]):
        outcome = call("replay", *check, *options)
        assert verdict(outcome) == (1, "Check failed: found 3 matching records.")
        assert outcome.out
    assert f"{verdict(outcome)[1]}\n{UNABLE}\n" in examples(PAGE, "text")
    assert verdict(call("tail", *check, "--since", "1h")) == (1, "Check failed: found 1 matching record.")
    assert call("replay", *check, "--fail-if-empty").status == 2
    assert call("replay", *check, "-f", "(").status == 2


@pytest.mark.parametrize(
    "words", [["replay", "-f", "status=500"], ["sql", "from edge where status = 500"], ["changes"]]
)
def test_it_fails_by_being_unable_to_look(k2, call, edge, words):
    k2.switches.batch_records = 50
    k2.script("consume", None, 10000)
    outcome = call(*words, "-s", "edge", "--fail-if-any")
    assert verdict(outcome) == (1, UNABLE)
    assert "K2 10000" in outcome.err


def test_nothing_found_is_no_all_clear_without_evidence(k2, call, edge):
    k2.add_stream("sparse", requests(k2, 200, 3))
    assert verdict(call("changes", "-s", "sparse", "--fail-if-any")) == (1, UNABLE)

    edge.append([(k2.now_ms(), b"\x1f\x8b\x08\x00damaged", {"content-encoding": "gzip"})])
    assert verdict(call("replay", "-s", "edge", "-f", "timeout", "--fail-if-any")) == (1, UNABLE)

    k2.switches.faults, k2.switches.fault_kinds, k2.switches.fault_routes = 1, [10211], ["consume"]
    assert verdict(call("tail", "-s", "edge", "--timeout", "500ms", "--fail-if-any")) == (1, UNABLE)


def test_a_pipe_that_closes_does_not_pass_the_check(spawn, edge):
    command = spawn("replay", "-s", "edge", "--fail-if-any", stdout=subprocess.PIPE)
    command.process.stdout.close()
    assert command.finish().status == 1


def test_the_cron_recipe_and_its_price(k2, call, edge):
    edge.append(requests(k2, 500, 1))
    assert call(*CRON).status == 0
    edge.append(requests(k2, 500, 1))
    assert verdict(call(*CRON)) == (1, "Check failed: found 1 row.")
    price = 10e9 * USD_PER_BYTE
    assert f"USD {price:.2f}, so an hourly check costs USD {price * 24 * 30:.0f} in 30 days" in page(PAGE)


def test_the_deploy_gate(k2, spawn, edge):
    edge.append(requests(k2, 500, 1))  # before the deploy
    passing = spawn(*[word.replace("10m", "3s") for word in GATE])
    assert passing.finish().status == 0, passing.err
    failing = spawn(*GATE)
    failing.wait_until(edge.names)
    edge.append(requests(k2, 500, 1))
    assert verdict(failing.finish()) == (1, "Check failed: found 1 matching record.")


def test_the_pytest_recipe(k2, edge, monkeypatch):
    for name, value in k2.env().items():
        monkeypatch.setenv(name, value)
    recipe = {}
    exec(examples(PAGE, "python")[0], recipe)
    recipe["test_no_request_failed"]()
    edge.append(requests(k2, 500, 1))
    with pytest.raises(AssertionError, match="1 match against 100 other records"):
        recipe["test_no_request_failed"]()
