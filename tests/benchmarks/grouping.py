"""Measures how well patterns group labelled messages.

`python -m tests.benchmarks.grouping FILE` reads gzipped NDJSON with `system`, `label` and `message`, such as
can be made from Loghub (https://github.com/logpai/loghub; Zhu, He, He, Liu and Lyu, ISSRE 2023).
Grouping accuracy is the share of messages whose group has exactly the messages of their label.
"""

import gzip
import json
import sys
from collections import defaultdict
from statistics import mean

from k2tui.capture import Block
from k2tui.filters import Field, compile_filter, parse
from k2tui.model import Decoding, Record
from k2tui.query import MatchedBlock
from k2tui.query.patterns import Patterns, list_patterns


def groups_of(messages):
    """Returns the rows that each pattern's filter selects, having checked them against its count."""
    field = Field.parse("message")
    block = Block([Record(1, json.dumps({"message": message}).encode()) for message in messages])
    counts = Patterns(field).answer([MatchedBlock(block, range(len(block)))])
    groups = {}
    for pattern in list_patterns(counts, field).patterns:
        rows = compile_filter(parse(pattern.filter, now_ms=0), Decoding())(block).rows
        assert len(rows) == pattern.count, pattern
        groups[pattern.pattern] = list(rows)
    return groups


def grouping_accuracy(labels, messages):
    rows_by_label = defaultdict(list)
    for row, label in enumerate(labels):
        rows_by_label[label].append(row)
    right = [rows for rows in groups_of(messages).values() if rows == rows_by_label[labels[rows[0]]]]
    return sum(map(len, right)) / len(messages)


def main(path):
    systems = defaultdict(list)
    with gzip.open(path) as lines:
        for entry in map(json.loads, lines):
            systems[entry["system"]].append((entry["label"], entry["message"]))
    accuracies = []
    for system, entries in systems.items():
        accuracies.append(grouping_accuracy(*zip(*entries, strict=True)))
        print(f"{system:<14}{accuracies[-1]:.3f}")
    print(f"{'Mean':<14}{mean(accuracies):.3f}")


if __name__ == "__main__":
    main(sys.argv[1])
