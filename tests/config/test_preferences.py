import pytest

from k2tui.config import Paths, Preferences
from k2tui.model import Decoding, Format


def test_two_open_apps_keep_each_others_changes(paths):
    first, second = Preferences(paths, pytest.fail), Preferences(paths, pytest.fail)
    decoding = Decoding(Format.AVRO, "order.avsc", unwrap=(("items", 0),))
    first.set_theme("nord")
    second.set_columns("s1", [])
    first.set_decoding("s1", decoding)
    second.name_filter("errors", "status>=500 \udce9")
    second.name_filter("old", "x")
    first.forget_filter("old")

    later = Preferences(paths, pytest.fail)
    assert (later.theme, later.filters) == ("nord", {"errors": "status>=500 \udce9"})
    assert (later.columns("s1"), later.decoding("s1")) == ([], decoding)
    assert (later.columns("s2"), later.decoding("s2")) == (None, Decoding())


def test_history_is_short_and_has_no_repeats(paths):
    preferences = Preferences(paths, pytest.fail)
    for text in [*map(str, range(102)), "50", " "]:
        preferences.add_history(text)
    assert preferences.history == [*(str(n) for n in range(2, 102) if n != 50), "50"]


def test_long_filters_never_make_the_file_too_large_to_read(paths):
    preferences = Preferences(paths, pytest.fail)
    for letter in "abc":
        preferences.add_history(letter * 400_000)
    assert [text[0] for text in Preferences(paths, pytest.fail).history] == ["b", "c"]


def test_a_damaged_file_is_reported_once_and_left_alone(paths):
    paths.preferences.write_text('{"filters": {"errors": ')
    warnings = []
    preferences = Preferences(paths, warnings.append)
    preferences.set_theme("nord")
    assert [str(paths.preferences) in warning.message for warning in warnings] == [True]
    assert (preferences.theme, paths.preferences.read_text()) == ("nord", '{"filters": {"errors": ')


def test_a_folder_that_cannot_be_made_costs_only_the_saving(tmp_path):
    (tmp_path / "file").touch()
    warnings = []
    preferences = Preferences(Paths(*[tmp_path / "file" / "k2tui"] * 3), warnings.append)
    preferences.add_history("a")
    preferences.add_history("b")
    assert (preferences.history, [w.message[:12] for w in warnings]) == (["a", "b"], ["Cannot write"])
