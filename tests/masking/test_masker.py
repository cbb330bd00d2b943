"""What is recognised, what is left alone, and that masked JSON is still JSON."""

import json
import re
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from k2tui.capture import Block
from k2tui.capture.visible import visible
from k2tui.filters import compile_filter, parse
from k2tui.filters.pseudonyms import masked_fields, with_pseudonyms
from k2tui.masking import Masker, count_pseudonyms, describe_counts, mask_text
from k2tui.model import Decoding, Masking, MaskKey, Record
from tests.masking.planted import BY_FORM, BY_NAME, CARD, CHOSEN, EMAIL, MASKING, leaks, planted_records

MASKED = Decoding(masking=MASKING)


def outline(text, masking=MASKING):
    """Returns the masked text without the hashes."""
    [masked] = Masker(masking).mask([text.encode()])
    return re.sub(r":?\b[0-9a-f]{12}(?=\]|@masked)", "", masked.decode())


def test_no_planted_secret_is_left_in_any_encoding():
    records = planted_records()
    assert len(leaks(b"".join(record.content for record in records[:1] + records[-2:-1]))) == 19
    whole = visible(Block(records), MASKED)
    for row, record in enumerate(whole.records):
        assert leaks(record.content + json.dumps(record.headers).encode()) == [], records[row]
        assert visible(Block(records), MASKED).record(row) == record  # as the screen masks it, alone
    assert whole.withheld == [len(records) - 2, len(records) - 1]
    assert visible(Block(list(whole.records)), MASKED).records == whole.records


def test_a_value_has_one_pseudonym_in_every_encoding_and_another_under_another_key():
    masked = b"\n".join(visible(Block(planted_records()), MASKED).contents)
    assert len(set(re.findall(rb"[0-9a-f]{12}@masked", masked))) == 1
    assert len(set(re.findall(rb"\[card:\w+\]", masked))) == 2
    assert len(set(re.findall(rb"\[phone:\w+\]", masked))) == 1
    assert mask_text(EMAIL, MASKING) == mask_text(EMAIL.upper(), MASKING)
    assert mask_text(EMAIL, MASKING) != mask_text(EMAIL, Masking(MaskKey(b"other")))
    assert describe_counts(
        count_pseudonyms(b"[token:3f9c01d2e4b5]" * 3407 + b"3f9c01d2e4b5@masked.example")
    ) == ("3,407 tokens, 1 e-mail address")


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ('{"pan": 4111111111111111, "price": 19.90}', '{"pan": "[card]", "price": 19.90}'),
        ('{"card":{"brand":"visa","number":"4242424242424241","cvc":123}}', None),
        (
            '{"credentials":{"user":"a","ids":[1,null]}}',
            '{"credentials":{"user":"[token]","ids":["[token]",null]}}',
        ),
        ('[{"name":"X-Api-Key","value":"abc"}]', '[{"name":"X-Api-Key","value":"[token]"}]'),
        ('{"msg":"enter password=","next":"x"}', '{"msg":"enter password=","next":"x"}'),
        ('{"password":"=a\\"b","n":1}', '{"password":"[password]","n":1}'),
        ("Authorization: Basic YTpi", "Authorization: Basic [token]"),
        ("Cookie: a=b; c=d sent", "Cookie: [token] sent"),
        ("user%5Bpassword%5D=a%20b&page=2", "user%5Bpassword%5D=[password]&page=2"),
        ("(secret=abc) password= user=bob", "(secret=[token]) password= user=bob"),
        ("phone: +1 (415) 555-2671 ok", "phone: [phone] ok"),
        ("<Password>abc</Password>", "<Password>[password]</Password>"),
        ("to DE89 3704 0044 0532 0130 00 EUR", "to [iban] EUR"),
        ("refund be68 5390 0754 7034 when you can", "refund [iban] when you can"),
        ("to nl91abna0417164300, not it60x0542811101000000123456", "to [iban], not [iban]"),
        ("redis://:p%40ss@cache.example.com/0", "redis://:[password]@cache.example.com/0"),
        ('[["Cookie","a=b"],["accept","*/*"]]', '[["Cookie","[token]"],["accept","*/*"]]'),
        ("[(b'x-api-key', b'abc')]", "[(b'x-api-key', b'[token]')]"),
        (
            '{"key":"http.authorization","value":{"stringValue":"abcdef"}}',
            '{"key":"http.authorization","value":{"stringValue":"[token]"}}',
        ),
        ('{"value":"a","n":1,"name":"password"}', '{"value":"[password]","n":1,"name":"password"}'),
        ('{"name":"secret","type":"str","value":7}', '{"name":"secret","type":"str","value":"[token]"}'),
        ("db --password abc --secret --user bob", "db --password [password] --secret --user bob"),
        ('["db","--password","abc","-v"]', '["db","--password","[password]","-v"]'),
        ("curl -s -u 'ann:a:b' http://h/ -u", "curl -s -u 'ann:[password]' http://h/ -u"),
        ("GET /map?q=x&key=0f9Qk2Lm8Zr4Tt7Vw HTTP", "GET /map?q=x&key=[token] HTTP"),
        ("Server=db;Password=two words;Pool=1", "Server=db;Password=[password];Pool=1"),
        ('<secret type="a"><![CDATA[b<c]]></secret>', '<secret type="a"><![CDATA[[token]]]></secret>'),
        ('form-data; name="password"\r\n\r\nabc\r\n--', 'form-data; name="password"\r\n\r\n[password]\r\n--'),
        ("sent Basic YWRtaW46aHVudGVyMg== for Basic plan", "sent Basic [token] for Basic plan"),
        ("<td>ann&#64;example.com</td>", "<td>@masked.example</td>"),
        ('{"accountNumber":12345678}', '{"accountNumber":"[iban]"}'),
        ('{"customer.name":"Ann"}', '{"customer.name":"[field]"}'),
        ("josé.o'neil@bücher.de wrote", "@masked.example wrote"),
    ],
)
def test_only_the_secret_is_replaced(text, masked):
    assert outline(text) == (masked or '{"card":{"brand":"visa","number":"[card]","cvc":"[password]"}}')


@pytest.mark.parametrize(
    "text",
    [
        '{"order_id":4111111111111111,"ts":1790000000000123,"amount":0.4111111111111111,"version":"1.2.3"}',
        '{"idempotency_key":"a1b2c3d4e5f6","token_count":12345678,"tokens":512,"has_password":"yes"}',
        '{"password":null,"secret":"","mobile":true,"card":"visa","token":"USDC","secret_name":"db"}',
        '{"prompt_tokens":123456789,"columns":["password","name","id"],"tags":[{"name":"secret"},{"value":1}]}',
        "blk_4111111111111111 blk_-4111111111111111 x4111111111111111 4111111111111111ms 4111111111111112",
        "invalid token: expired; PWD=/home/ann pass=3 icon@2x.png react@18.2.0 http://host:8080/a@b",
        "trace 4bf92f3577b34da6a3ce929d0e0e4736 id 01ARZ3NDEKTSV4RRFFQ69G5FAV task-management-service-7d9f8",
        "docker run -u 1000:1000 curl/8.4 /get?key=user_1001&key=report-2026-10-11.csv key=0f9Qk2Lm8Zr4Tt7Vw",
        "C:\\new\\table \x1b[31mred\x1b[0m caf\\u00e9 100%25 DE89370400440532013001",
        "span be577c3f09a1d4e2 de89370400440532013001",  # the id has a Belgian IBAN's length and checksum
    ],
)
def test_ordinary_values_stay(text):
    assert outline(text) == text


def test_a_bare_number_is_a_card_only_if_most_of_its_field_are():
    random = Random(1)
    ids = [random.randrange(10**15, 10**16) for _ in range(3000)]
    cards = [number for number in ids if "[card]" in outline(f"card {number}")]
    assert len(cards) > 50
    texts = [b'{"x":%d,"payment_id":%d}' % (number, random.choice(cards)) for number in ids]
    masked = list(map(json.loads, Masker(MASKING).mask(texts)))
    assert [record["x"] for record in masked] == ids
    assert all(record["payment_id"].startswith("[card:") for record in masked)


def test_a_chosen_path_is_masked_only_there_and_a_bare_name_anywhere():
    masking = Masking(MASKING.key, masked_fields([".items[].name", "ip2", "h:tenant"]))
    text = '{"name":"a","items":[{"x":{"name":"b"},"name":"c"}],"from":{"IP2":1},"ip3":2,'
    text += '"tenant":"t","m":"ip2=9"}'
    assert json.loads(outline(text, masking)) == {
        "name": "a",
        "items": [{"x": {"name": "b"}, "name": "[field]"}],
        "from": {"IP2": "[field]"},
        "ip3": 2,
        "tenant": "t",
        "m": "ip2=[field]",
    }
    headers = visible(
        Block([Record(0, b"", {"Tenant": "t", "name": "n"})]), Decoding(masking=masking)
    ).headers
    assert (headers[0]["Tenant"][:7], headers[0]["name"]) == ("[field:", "n")


PIECES = [
    *BY_NAME,
    *BY_FORM,
    *"\"\\'[]{}:=,;&%@ \n\0",
    "%22",
    "%3A",
    "token",
    "card",
    "\\u0041",
    "é",
    "<pin>",
    "</",
]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=6).map("".join)
VALUES = st.recursive(
    TEXTS | st.sampled_from([int(CARD), -int(CARD), 1.5, None, True]),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(TEXTS, inner, max_size=3) | inner.map(json.dumps)
    ),
    max_leaves=8,
)


@settings(max_examples=400, derandomize=True, deadline=None)
@given(st.lists(VALUES, min_size=1, max_size=3), st.booleans())
def test_masked_json_is_still_json(values, is_spaced):
    texts = [
        json.dumps(value, separators=None if is_spaced else ",:", ensure_ascii=is_spaced) for value in values
    ]
    masked = Masker(MASKING).mask([text.encode() for text in texts])
    assert len(list(map(json.loads, masked))) == len(values)


@pytest.mark.parametrize(
    "typed",
    [
        EMAIL,
        f"status=500 {EMAIL.upper()}",
        f"instrument={CARD}",
        f'password="{BY_NAME["password"]}"',
        f'.customer.name="{CHOSEN}"',
        f"h:x-api-key in ({BY_NAME['X-Api-Key']}, other)",
        f"not clientSecret not in ({BY_NAME['clientSecret']})",
        r"/zelda\.fitz@wonderland\.org/",
        f"notes~{CARD}",
    ],
)
def test_a_typed_value_becomes_its_pseudonym_and_then_matches(typed):
    block = visible(Block(planted_records()), MASKED)
    rewritten = with_pseudonyms(typed, MASKING)
    assert leaks(rewritten.lower()) == leaks(rewritten) == []
    assert with_pseudonyms(rewritten, MASKING) == rewritten
    assert compile_filter(parse(rewritten, now_ms=0), MASKED)(block).rows
    assert not compile_filter(parse(typed, now_ms=0), MASKED)(block).rows


def test_a_filter_with_no_real_value_is_left_as_typed():
    assert with_pseudonyms("h:authorization~^Bearer", MASKING) == "h:authorization~^Bearer"
    typed = f"password=* order_id={CARD} (status >= 500 or /time.?out/) since:2h type(phone)=string"
    assert with_pseudonyms(typed, MASKING) == typed
