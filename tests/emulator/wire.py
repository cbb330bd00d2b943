"""Plain HTTP to the local K2, so that its tests do not depend on k2tui's own client."""

import base64
import http.client
import json
from dataclasses import dataclass
from urllib.parse import urlsplit


@dataclass
class Answer:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def result(self):
        assert (self.status, self.json["success"], self.json["errors"]) == (200, True, []), self.body
        return self.json["result"]

    @property
    def refusal(self):
        assert self.json["success"] is False
        return self.status, (self.json.get("error") or self.json["errors"][0])["code"]


def send(method, url, token, body=None, headers=()):
    """`body` is bytes, or a value to send as JSON. A header whose value is None is left out."""
    parts = urlsplit(url)
    data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
    sent = {"Authorization": token and f"Bearer {token}", "Content-Type": "application/json"} | dict(headers)
    connection = http.client.HTTPConnection(parts.netloc, timeout=60)
    try:
        target = f"{parts.path}?{parts.query}" if parts.query else parts.path
        connection.request(method, target, data, {name: value for name, value in sent.items() if value})
        response = connection.getresponse()
        return Answer(response.status, response.headers, response.read())
    finally:
        connection.close()


class Wire:
    """Requests to the paths under one URL."""

    def __init__(self, url, token):
        self.url = url
        self.token = token

    def __call__(self, method, path="", body=None, headers=()):
        return send(method, self.url + path, self.token, body, headers)

    def using(self, token):
        return type(self)(self.url, token)


class Reader(Wire):
    """Requests to one subscription."""

    def consume(self, worker="w", most=10_000):
        return self("POST", "/consume", {"worker_id": worker, "max_records": most})

    def batch(self, worker="w", most=10_000):
        return self.consume(worker, most).result

    def settle(self, verb, batch, worker="w"):
        return self("POST", f"/batches/{batch['batch_id']}/{verb}", {"worker_id": worker})

    def take(self, most=10_000):
        """The contents of the next batch, which is acked."""
        batch = self.batch(most=most)
        if batch["batch_id"]:
            assert self.settle("ack", batch).result == {}
        return contents(batch)


def reader_of(k2, stream, name="reader", start_at="earliest"):
    return Reader(f"{k2.endpoint(stream)}/subscriptions/{stream.subscribe(name, start_at).id}", k2.token)


def numbered(start, stop):
    return [(1000 + number, b"%d" % number, {}) for number in range(start, stop)]


def numbers(start, stop):
    return [content for _, content, _ in numbered(start, stop)]


def contents(batch):
    return [base64.b64decode(record["content"], validate=True) for record in batch["records"]]


def outgoing(content=b"x", **more):
    return {"content": base64.b64encode(content).decode(), **more}
