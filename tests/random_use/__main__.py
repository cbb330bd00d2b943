"""`python -m tests.random_use [EVENTS [FIRST_SEED]]` sends the app random keys, clicks and resizes.

The sessions keep every core busy. An error that the app catches, a freeze or a leak fails the run. So does
a long run that never reaches one of the required places.
"""

import os
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from tests.random_use.routes import REQUIRED_PLACES
from tests.random_use.session import run_session

_EVENTS_A_SESSION = 5000
_LONG_RUN = 50_000


def main(count=100_000, first_seed=100):
    sessions = max(count // _EVENTS_A_SESSION, 1)
    seeds = range(first_seed, first_seed + sessions)
    sent, places, bindings, failed = Counter(), Counter(), set(), 0
    started = time.monotonic()
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for result in pool.map(lambda seed: run_session(seed, count // sessions), seeds):
            sent.update(result["sent"])
            places.update(result["places"])
            bindings.update(result["bindings"])
            failed += bool(result["problems"])
            for problem in result["problems"]:
                print(problem, flush=True)
    print(f"{sent.total():,} events {dict(sent)} in {time.monotonic() - started:.0f} s")
    print(f"{len(bindings)} bindings. Bursts by place: {dict(sorted(places.items()))}")
    if unreached := REQUIRED_PLACES - places.keys():
        print(f"Never reached: {', '.join(sorted(unreached))}")
    print(f"{failed} of {sessions} sessions met an error, a freeze or a leak")
    return bool(failed or (unreached and count >= _LONG_RUN))


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
