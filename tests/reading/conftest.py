import pytest

from tests.reading.harness import Rig


@pytest.fixture
async def rig(k2, tmp_path):
    async with Rig(k2, tmp_path) as made:
        yield made
