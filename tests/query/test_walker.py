from k2tui.query.walker import header_columns, json_columns, scalar_text


def described(columns):
    return {
        (str(column.field), column.type): sorted(
            zip(column.rows, map(scalar_text, column.values), strict=True)
        )
        for column in columns
    }


def test_each_field_and_type_is_one_column_of_values_as_they_were_written():
    documents = [b'{"a":19.90,"b":[true,null]}', b"", b'[{"a":7},{"a":"7"}]', b"{bad"]
    assert described(json_columns([10, 11, 12, 13], documents)) == {
        (".a", "number"): [(10, "19.90"), (12, "7")],
        (".a", "string"): [(12, "7")],
        (".b", "array"): [(10, "[true, null]")],
        (".b[]", "boolean"): [(10, "true")],
        (".b[]", "null"): [(10, "null")],
    }
    assert {str(column.field) for column in json_columns(range(4), documents, fewest=2)} == {".a"}


def test_a_header_is_one_column_in_any_case():
    columns = header_columns([0, 1, 2], [{"Type": "a"}, {}, {"type": "b"}])
    assert described(columns) == {("h:type", "string"): [(0, "a"), (2, "b")]}
