"""What a query may read, as far as its names tell. Only that is loaded and put in the tables."""

import re
from dataclasses import dataclass, replace
from functools import cached_property

from k2tui.query.sql.spelling import column_name


@dataclass(frozen=True)
class Uses:
    """Names are in lower case, apart from those in `paths`."""

    names: frozenset[str] = frozenset()  # every name in a reference to a column
    whole: frozenset[str] = frozenset()  # the last name of each reference, which is read with all it holds
    nested: frozenset[str] = frozenset()  # the names that may be fields of an object
    paths: frozenset[tuple[str, ...]] = frozenset()  # each reference as typed, and without its table's name
    everything: bool = False  # whether it reads every column, as `*` does

    def adding(self, *names: str) -> "Uses":
        return replace(self, names=self.names.union(names))

    def names_key(self, key: str) -> bool:
        """Whether one of the names could be the column of this key."""
        return column_name(key).lower() in self._keys

    def names_nested_key(self, key: str) -> bool:
        return column_name(key).lower() in self._nested_keys

    @cached_property
    def _keys(self) -> frozenset[str]:
        return _possible_keys(self.names)

    @cached_property
    def _nested_keys(self) -> frozenset[str]:
        return _possible_keys(self.nested)


def _possible_keys(names: frozenset[str]) -> frozenset[str]:
    """A column's name may be its key with a suffix, or with a header's prefix, to tell it from another."""
    return names | {re.sub(r"^h:|_[0-9]+$", "", name) for name in names}
