"""The quick check on a batch must never pass a record that the exact one would refuse."""

from hypothesis import example, given
from hypothesis import strategies as st

from k2tui.api import Outgoing, has_room
from k2tui.api.produce import all_have_room, new_ids

CHARACTER = st.sampled_from("aé注🚒")
NAME = st.builds(str.__mul__, CHARACTER, st.sampled_from([0, 1, 64, 65, 256, 257]))
VALUE = st.builds(str.__mul__, CHARACTER, st.sampled_from([0, 1, 2048, 2049, 8192]))
CONTENT = st.sampled_from([0, 990_000, 999_900, 999_980]).map(bytes)


@given(st.lists(st.builds(Outgoing, CONTENT, st.dictionaries(NAME, VALUE, max_size=2)), max_size=3))
@example([Outgoing(b"", {"a": "🚒" * 2049})])
@example([Outgoing(b"", dict.fromkeys(map(str, range(32)), ""))])
def test_a_batch_passes_only_if_each_record_has_room_for_an_id(records):
    stamped = [Outgoing(each.content, each.headers | {"k2kit-id": new_ids(1)[0]}) for each in records]
    assert all(map(has_room, stamped)) or not all_have_room(records)


def test_ordinary_records_take_the_quick_way():
    assert all_have_room([Outgoing(b"x" * 900_000, {"kind": "order"}), Outgoing(b"")], "k2tui-original-id")
