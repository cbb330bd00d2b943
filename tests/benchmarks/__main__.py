"""`python -m tests.benchmarks [NAME...]` runs the benchmarks, and exits 1 if one misses its target."""

import sys
from importlib import import_module

import psutil

NAMES = (
    "race",
    "app",
    "streams",
    "wide",
    "incident",
    "again",
    "causes",
    "changes",
    "changes_speed",
    "masking",
    "files",
    "sql",
    "consumer",
    "signals",
    "random_use",
)

missed = []
for name in sys.argv[1:] or NAMES:
    if name not in NAMES:
        sys.exit(f"There is no benchmark named {name}. Choose from: {', '.join(NAMES)}")
    print(f"\n## {name}", flush=True)
    psutil.cpu_times_percent()
    if not import_module(f"tests.benchmarks.{name}").run():
        missed.append(name)
    if (stolen := getattr(psutil.cpu_times_percent(), "steal", 0)) >= 1:
        print(f"This virtual machine's host took {stolen:.0f}% of the time, so these figures are too slow.")
sys.exit(f"Missed a target: {', '.join(missed)}" if missed else 0)
