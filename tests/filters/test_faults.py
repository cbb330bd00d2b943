"""Filters that are half typed, wrong or past a limit, and regular expressions that run away."""

import pytest

from k2tui.errors import FilterError, SearchError
from k2tui.filters import highlights, parse, regex
from tests.filters.matching import NOW, check, record, search

NAMED = {"slow": "ms>100", "loop": "a @loop", "bad": "a=", "wide": "word " * 3000}
RUNAWAY = "^(a|aa)+$"
BAIT = "a" * 80 + "!"


@pytest.mark.parametrize(
    ("marked", "words"),
    [
        ("a=▲", "A value must follow ="),
        ("a = ▲or b", "A value must follow ="),
        ("a=▲>1", "two operators"),
        ("▲=1", "A name must come before ="),
        (".a.b▲", "A comparison must follow"),
        ("h:▲", "A comparison must follow"),
        ("a in ▲(1, 2", "never closed"),
        ("a in (▲)", "no values"),
        ("a in (▲'x')", "Single quotes"),
        (".a[]▲(b=1", "never closed"),
        (".a[](▲h:b=1)", "only text and fields"),
        (".a[](▲b=1 since:1h)", "only text and fields"),
        ("type(a)=▲text", "A type is string"),
        ("pattern(a)▲>1", "with =, !=, ~ or !~"),
        ("stream:▲", "name must follow"),
        ("a or▲", "A term must follow or"),
        ("a -▲", "A term must follow -"),
        ("(▲)", "A term must follow ("),
        ("▲or a", "cannot start with or"),
        ("a ▲| b", "Write ||"),
        ("a ▲(b", "never closed"),
        ("a▲) b", "never opened"),
        ('a ▲"b c', "quote is never closed"),
        ('▲."a', "no closing quote"),
        ('a="b"▲c', "A space must follow"),
        ("a=▲'b c'", "Use double quotes"),
        ("size:▲'1", "Use double quotes"),
        ('▲""', "no text between"),
        (r"▲/5\d", "no closing /"),
        ("/a(b▲/", "Bad regular expression"),
        ("a~▲*b", "nothing to repeat"),
        ("is:▲jso", "is: takes json, text"),
        ("size:>▲", "A size must follow"),
        ("size:>▲big", "not a size"),
        ("since:▲", "A time must follow"),
        ("since:▲5", "bare number"),
        ("since:▲25:00", "not a time of day"),
        ("until:▲2026-10-11T10:00", "has no zone"),
        ("since:▲0001-01-01", "beyond the calendar"),
        ("since:1h ▲until:2h", "No time is both"),
        ("a ▲-since:1h", "cannot be negated"),
        ("a ▲or since:1h", "one side of an or"),
        ("a ▲@slo", "Did you mean @slow?"),
        ("▲@loop", "refers to itself"),
        ("a ▲@bad", "In @bad: A value must follow"),
        ("@wide ▲@wide", "longer than 20,000"),
        pytest.param("a" * 20_000 + "▲a", "longer than 20,000", id="long"),
        pytest.param("(" * 50 + "▲(a" + ")" * 51, "more than 50 deep", id="deep"),
        pytest.param("a ▲" + ".a" * 101 + "=1", "more than 100 steps", id="path"),
        ("/▲(a{1000}){1000}/", "pass 50,000 characters"),
        pytest.param("/▲" + "(" * 40 + "a" + ")+" * 40 + "/", "pass 50,000", id="nested plus"),
        pytest.param("/▲" + "(" * 5000 + "a" + ")" * 5000 + "/", "cannot be compiled", id="nested groups"),
        ("/a{30000}/ x~▲b{30000}", "pass 50,000"),
        ("/a▲(?R)/", "not supported"),
        ("/▲(?x)(a{999}) {999}/", "not supported"),
    ],
)
def test_a_fault_is_named_at_its_place(marked, words):
    with pytest.raises(FilterError) as raised:
        parse(marked.replace("▲", ""), now_ms=NOW, named=NAMED)
    assert words in str(raised.value)
    assert raised.value.position == marked.index("▲")


def test_a_pasted_list_of_a_thousand_ids_is_within_the_limits():
    ids = " or ".join(f"id={number}" for number in range(10**9, 10**9 + 1000))
    check(ids, ['{"id":1000000999}'], ['{"id":1000001000}'])


def test_braces_that_are_no_repeat_are_text():
    check("/id={d}/", ["id={d}"], ["id", "id="])


@pytest.mark.parametrize("text", [f"/{RUNAWAY}/", f"x~{RUNAWAY}"])
def test_a_runaway_is_stopped(text, monkeypatch):
    monkeypatch.setattr(regex, "MAX_SECONDS", 0.05)
    with pytest.raises(SearchError, match="takes too long"):
        search(text, [record(BAIT, {"x": BAIT})])
    assert highlights(parse(text, now_ms=NOW), f"{BAIT} x={BAIT}") == []


def test_many_slow_records_share_one_allowance(monkeypatch):
    monkeypatch.setattr(regex, "MAX_SECONDS", 0.05)
    with pytest.raises(SearchError):
        search(f"/{RUNAWAY}/", [record("a" * 20 + "!")] * 1000)


def test_a_repeated_group_has_less_time_on_one_record_since_it_takes_memory(monkeypatch):
    monkeypatch.setattr(regex, "_SECONDS_WITH_STACK", 0.0001)
    records = [record("ab" * 400_000 + "1")]
    assert search(r"/^.*\d/", records).rows == [0]
    with pytest.raises(SearchError):
        search(r"/^(.)*\d/", records)


def test_a_search_that_was_only_starved_of_time_is_not_called_a_runaway(monkeypatch):
    monkeypatch.setattr(regex, "_SECONDS_WITH_STACK", 0.0001)
    monkeypatch.setattr(regex, "process_time", lambda: 0)
    assert search(r"/^(.)*\d/", [record("ab" * 50_000 + "1")]).rows == [0]


def test_the_command_refuses_a_bad_filter_before_it_asks_k2_for_anything(k2, run):
    k2.add_stream("orders", [])
    done = run("replay", "-s", "orders", "-f", "a (b")
    assert (done.status, done.stdout) == (2, b"")
    assert "never closed" in done.err
    assert not any(k2.audit.requests.values())


def test_the_command_ends_on_a_runaway(k2, run):
    k2.add_stream("orders", [(k2.now_ms() - 1000, BAIT.encode(), {})])
    done = run("replay", "-s", "orders", "-f", f"/{RUNAWAY}/")
    assert done.status == 1
    assert "takes too long" in done.err
