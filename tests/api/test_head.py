"""What the first bytes of a batch's reply are taken to say is never wrong."""

import json

from hypothesis import given
from hypothesis import strategies as st

from k2tui.api.wire import HEAD_BYTES, Head, read_head

DECOYS = st.sampled_from(
    ["timestamp_ms", '"timestamp_ms":7,', '"records":[{"timestamp_ms":7}]}}', "\\", "records", "é", ""]
)
STAMPS = st.integers(-5, 2**53)


def shuffled(fields, **optional):
    return (
        st.fixed_dictionaries(fields, optional=optional)
        .map(dict.items)
        .map(list)
        .flatmap(st.permutations)
        .map(dict)
    )


NEW_FIELD = DECOYS | st.fixed_dictionaries({"timestamp_ms": STAMPS})
RECORDS = shuffled(
    {"timestamp_ms": STAMPS, "content": st.sampled_from(["", "YQ=="])},
    headers=st.dictionaries(DECOYS, DECOYS, max_size=2),
    new=NEW_FIELD,
)
RESULTS = shuffled(
    {"batch_id": st.just("b1"), "leased_until_ms": STAMPS, "records": st.lists(RECORDS, max_size=2)},
    new=NEW_FIELD,
)


@given(shuffled({"result": RESULTS, "messages": st.lists(DECOYS, max_size=1)}), st.sampled_from([None, 1]))
def test_every_prefix_of_a_reply_says_the_truth_or_nothing(reply, indent):
    body, batch = json.dumps(reply, indent=indent, ensure_ascii=False).encode(), reply["result"]
    for end in range(len(body) + 1):
        if head := read_head(body[:end]):
            assert head.first_ms in (None, batch["records"][0]["timestamp_ms"])
            assert head.batch_id in (None, "b1")
            assert head.leased_until_ms in (None, batch["leased_until_ms"])
    assert (head is not None) == bool(batch["records"])


def opening(record):
    return b'{"result":{"batch_id":"b1","leased_until_ms":9,"records":[{%b' % record


def test_the_usual_order_gives_everything_once_the_timestamp_has_ended():
    assert read_head(opening(b'"timestamp_ms":12')) == Head()
    head = read_head(bytearray(opening(b'"timestamp_ms":123,"content":"YQ')))
    assert (head.batch_id, head.leased_until_ms, head.first_ms) == ("b1", 9, 123)


def test_a_timestamp_beyond_the_head_or_in_a_later_record_is_not_taken():
    assert read_head(opening(b'"content":"%b","timestamp_ms":1}' % (b"A" * HEAD_BYTES))) == Head()
    assert read_head(opening(b'"content":""},{"timestamp_ms":1}')) == Head()


def test_records_in_some_new_field_are_not_a_batch():
    assert read_head(b'{"result":{"records":[],"new":{"records":[{"timestamp_ms":1}]}}}') is None


def test_the_fingerprint_follows_the_records_and_not_the_batch_id():
    first, other = (opening(b'"timestamp_ms":1,"content":"%b"' % content) for content in (b"AAAA", b"BBBB"))
    assert read_head(first).fingerprint == read_head(first.replace(b"b1", b"b22")).fingerprint
    assert read_head(first).fingerprint != read_head(other).fingerprint
