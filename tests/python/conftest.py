import json

import pytest

from tests.cli.conftest import call

__all__ = ["call"]


@pytest.fixture
def account(k2, monkeypatch, tmp_path):
    """`orders` and `payments` on the local K2, which the variables point at. Version 2.1 fails."""
    start = k2.now_ms() - 600_000
    orders, payments = [], []
    for number in range(400):
        version = "2.1" if number % 5 == 0 else "2.0"
        order = {
            "id": number,
            "status": 500 if version == "2.1" else 200,
            "version": version,
            "amount": number % 7,
            "message": f"order {number} {'refused' if number % 3 else 'placed'}",
        }
        orders.append((start + number * 1000, json.dumps(order).encode(), {"source": "web"}))
        payments.append((start + number * 1000 + 500, b'{"order":%d,"status":200}' % number, {}))
    k2.add_stream("orders", orders)
    k2.add_stream("payments", payments)
    for name, value in k2.env().items():
        if value is not None:
            monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)
    return k2
