"""Waits for a condition, never for a time. The deadline only turns a hang into a failure."""

import asyncio
import inspect
import time

import psutil

DEADLINE = 60
_PAUSE = 0.005


def wait_until(condition, timeout=DEADLINE):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        _check(deadline, condition)
        time.sleep(_PAUSE)
    return value


async def eventually(condition, timeout=DEADLINE):
    """The same, while the event loop runs."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        _check(deadline, condition)
        await asyncio.sleep(_PAUSE)
    return value


async def caught_up(search):
    """Waits until a search's matches, histogram and fields cover all that is in its captures."""
    for each in search._searches:
        for live in each.queries:
            await live.wait()


def has_ended(process):
    """Whether a `psutil.Process` is gone, or only waits to be reaped."""
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def _check(deadline, condition):
    if time.monotonic() > deadline:
        described = inspect.getsource(condition).strip() if inspect.isfunction(condition) else condition
        raise AssertionError(f"Still not true: {described}")
