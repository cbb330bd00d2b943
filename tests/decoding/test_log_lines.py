import json

import pytest

from k2tui.decoding.documents import text_document


def fields(text):
    return json.loads(text_document(text.encode()) or b"{}")


@pytest.mark.parametrize(
    ("header", "level"),
    [
        ("ERROR:shop.db:", "ERROR"),
        ("WARNING:  ", "WARNING"),
        ("2026-10-11 10:00:00,123 - shop - ERROR - ", "ERROR"),
        ("2026-10-11 10:00:00,123 shop.db      INFO     ", "INFO"),
        ("2026-10-11 10:00:00,123 ERROR [shop.db] ", "ERROR"),
        ("[2026-10-11 10:00:00,123] [41] [CRITICAL] ", "CRITICAL"),
        ("2026-10-11 10:00:00.123 | DEBUG    | shop.db:save:12 - ", "DEBUG"),
        ("10:00:00.123 [http-nio-8080-exec-1] WARN  c.e.shop.Orders - ", "WARN"),
        ("2026-10-11 10:00:00 WARN [main] Orders - ", "WARN"),
        ("2026-10-11T10:00:00.123+02:00  INFO 4242 --- [           main] c.e.Shop    : ", "INFO"),
        ("17/06/09 20:10:40 INFO storage.BlockManager: ", "INFO"),
        ("081109 203615 148 INFO dfs.DataNode$PacketResponder: ", "INFO"),
        ("2026/10/11 10:00:00 ", None),
        ("2026/10/11 10:00:00 main.go:12: ", None),
        ("2026/10/11 10:00:00 ERROR ", "ERROR"),
        ("2026-10-11T10:00:00.123Z\tinfo\tshop/main.go:12\t", "info"),
        ("2026/10/11 10:00:00 [error] 7#7: ", "error"),
        ("[Sun Dec 04 04:47:44.123 2005] [core:notice] [pid 7] ", "notice"),
        ("[2026-10-11 10:00:00] production.ERROR: ", "ERROR"),
        ("[WARN] 2026-10-11 10:00:00 ", "WARN"),
        ("E1011 10:00:00.123456    4242 server.go:12] ", "ERROR"),
        ("Oct  1 10:00:00 web1 sshd[7]: ", None),
        ("Oct  1 10:00:00 web1 sshd[7]: error: ", "error"),
        ("<11>Oct 11 10:00:00 web1 shop: ", "ERROR"),
        ('<165>1 2026-10-11T10:00:00Z web1 shop 7 - [meta x="1"] ', "NOTICE"),
        ("\x1b[2m10:00AM\x1b[0m \x1b[31mERR\x1b[0m ", "ERR"),
    ],
)
def test_a_header_gives_the_level_and_leaves_the_message(header, level):
    for message in (
        "card declined - no INFO: try later",
        "java.io.IOException: closed\n\tat a.B.c(B.java:1)",
    ):
        found = fields(f"{header}{message}\r\n")
        assert (found.get("level"), found["message"]) == (level, message)


@pytest.mark.parametrize(
    "text", ["an ERROR happened", "Error connecting", "200 OK", "INFORMAL talk", "3:2 won"]
)
def test_other_text_has_no_fields(text):
    assert fields(text) == {}


def test_a_word_of_the_message_is_not_its_level():
    assert fields("2026/10/11 10:00:00 error reading body") == {"message": "error reading body"}
    assert "level" not in fields("10:00:00 the server said ERROR again")


def test_pairs_and_json_keep_their_values():
    assert fields('10:00 INFO battery level=3 {"message":"low"}') == {"level": 3, "message": "low"}
    assert fields("10:00 INFO a\n10:01 WARN b") == [
        {"level": "INFO", "message": "a"},
        {"level": "WARN", "message": "b"},
    ]


def test_access_logs():
    start = "10.0.0.7 - ann [11/Oct/2026:10:00:00 +0000]"
    assert fields(f'{start} "GET /a/b?page=2 HTTP/1.1" 503 17 "-" "curl/8 (x)"') == {
        "client": "10.0.0.7",
        "user": "ann",
        "method": "GET",
        "path": "/a/b",
        "protocol": "HTTP/1.1",
        "status": 503,
        "bytes": 17,
        "user_agent": "curl/8 (x)",
        "page": 2,
    }
    assert fields(rf'shop:443 {start} "\x16\x03" 400 -') == {
        "client": "10.0.0.7",
        "user": "ann",
        "status": 400,
    }
    found = fields(f'{start} "GET /?status=open HTTP/2.0" 500 1')
    assert (found["status"], found["query_status"]) == (500, "open")
