import pytest

from tests.teachers.provider import serving


@pytest.fixture
def provider():
    with serving() as served:
        yield served
