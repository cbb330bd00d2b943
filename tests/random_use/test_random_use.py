"""A short run of random use. `python -m tests.random_use` is the long one."""

from tests.random_use.session import run_session

PLANTED = """
import k2tui.tui.app, tests.random_use.session
k2tui.tui.app.MainScreen.action_run = lambda *_: 1 / 0
tests.random_use.session.main(1, 5000)
"""


def test_random_use_brings_no_error_freeze_or_leak():
    result = run_session(1, 800)

    assert not result["problems"], "\n".join(result["problems"])
    assert sum(result["sent"].values()) >= 800


def test_it_fails_on_an_error_that_the_app_outlived():
    assert "ZeroDivisionError" in run_session(1, 5000, program=("-c", PLANTED))["problems"][0]
