import shutil
from functools import partial
from pathlib import Path

import pytest

from tests.scripted import ScriptedEngine

RELEASE = Path(__file__).parent / "0328a70"


class DriverEngine(ScriptedEngine):
    """It works in the test's own process, so that no Ray is needed."""

    in_driver = True


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """A copy of what the release wrote, as the working directory. Its runs' graph has therefore moved."""
    monkeypatch.chdir(shutil.copytree(RELEASE, tmp_path / "stored"))
    return tmp_path / "stored"


@pytest.fixture
def engine(tmp_path):
    """An engine that notes its questions in the file `asked`."""
    return partial(DriverEngine, log=tmp_path / "asked")
