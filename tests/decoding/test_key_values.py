import json

import pytest

from k2tui.decoding.key_values import PairLists, keyed_document, may_have_pairs


def keyed(value, indent=None):
    document = json.dumps(value, indent=indent).encode()
    assert may_have_pairs(document)
    return json.loads(keyed_document(document, PairLists.DROPPED))


@pytest.mark.parametrize(
    "pair",
    [
        {"key": "k", "value": 1},
        {"Key": "k", "Value": 1},
        {"name": "k", "value": 1},
        {"value": 1, "key": "k"},
        {"key": "k", "type": "int64", "value": 1},
        {"key": "k", "value": {"int_value": "1"}},
    ],
)
def test_each_spelling_of_a_pair_is_a_field(pair):
    assert keyed({"id": 7, "meta": {"tags": [pair]}}, indent=2) == {"id": 7, "k": 1}


def test_objects_with_other_members_are_not_pairs():
    record = {"items": [{"name": "nail", "value": 3, "count": 2}]}
    assert keyed(record) == record


def test_wrapped_lists_and_maps_become_plain():
    inner = {"kvlistValue": {"values": [{"key": "on", "value": {"boolValue": True}}]}}
    value = {"arrayValue": {"values": [{"doubleValue": 1.5}, inner]}}
    assert keyed({"attributes": [{"key": "a", "value": value}]}) == {"a": [1.5, {"on": True}]}


def spans(host, names):
    resource = {"attributes": [{"key": "host.name", "value": {"string_value": host}}]}
    return {"resource": resource, "scope_spans": [{"spans": [{"name": name} for name in names]}]}


def test_each_span_has_its_own_resource():
    assert keyed({"resource_spans": [spans("a1", "xy"), spans("b2", "z")]}) == [
        {"name": "x", "host.name": "a1"},
        {"name": "y", "host.name": "a1"},
        {"name": "z", "host.name": "b2"},
    ]


def test_a_batch_that_would_grow_too_much_stays_one_event():
    assert len(keyed({"resource_spans": [spans("a1", "x" * 1000)]})) == 1000
    assert keyed({"resource_spans": [spans("h" * 9000, "x" * 1000)]})["host.name"] == "h" * 9000
