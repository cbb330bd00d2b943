import pytest

from tests.cli.conftest import call  # noqa: F401
from tests.emulator.wire import Wire, numbered, reader_of


@pytest.fixture
def stream(k2):
    return k2.add_stream("orders", numbered(0, 10))


@pytest.fixture
def control(k2):
    return Wire(f"{k2.api_base_url}/accounts/{k2.account_id}/k2/streams", k2.token)


@pytest.fixture
def data(k2, stream):
    return Wire(k2.endpoint(stream), k2.token)


@pytest.fixture
def reader(k2, stream):
    return reader_of(k2, stream)
