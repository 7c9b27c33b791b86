import pytest

from tests.provider import serving


@pytest.fixture
def provider():
    with serving() as served:
        yield served
