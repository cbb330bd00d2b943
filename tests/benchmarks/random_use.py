"""Sends 200,000 random keys, clicks, pastes and resizes to the app, from sessions that keep every core busy.

`python -m tests.benchmarks.random_use 20000 500` sends that many, starting from seed 500.
"""

import json
import os
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

_EVENTS_A_SESSION = 5000
_PROJECT = Path(__file__).parents[2]


def run_session(seed, count, program=("-m", "tests.random_use.session")):
    """Returns what the session sent, and its problems. One whose event loop is stuck dies."""
    command = [sys.executable, *program, str(seed), str(count)]
    env = os.environ | {"TEXTUAL_FPS": "15"}  # each burst still ends with a frame
    ended = subprocess.run(command, capture_output=True, text=True, check=False, env=env, cwd=_PROJECT)
    if ended.returncode:
        return {"sent": {}, "screens": {}, "bindings": [], "problems": [f"Seed {seed} died:\n{ended.stderr}"]}
    return json.loads(ended.stdout)


def run(count=200_000, first_seed=100):
    seeds = range(first_seed, first_seed + count // _EVENTS_A_SESSION)
    sent, screens, bindings, failed = Counter(), Counter(), set(), 0
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for result in pool.map(lambda seed: run_session(seed, _EVENTS_A_SESSION), seeds):
            sent.update(result["sent"])
            screens.update(result["screens"])
            bindings.update(result["bindings"])
            failed += bool(result["problems"])
            for problem in result["problems"]:
                print(problem, flush=True)
    print(f"{sent.total():,} events {dict(sent)} in {screens.total():,} bursts")
    print(f"{len(bindings)} bindings, on {len(screens)} screens: {', '.join(sorted(screens))}")
    print(f"{failed} of {len(seeds)} sessions met an error, a freeze or a leak")
    return not failed


if __name__ == "__main__":
    sys.exit(not run(*map(int, sys.argv[1:])))
