import shutil
from pathlib import Path

import pytest

RELEASE = Path(__file__).parent / "0328a70"


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """A copy of what the release wrote, as the working directory. Its runs' graph has therefore moved."""
    monkeypatch.chdir(shutil.copytree(RELEASE, tmp_path / "stored"))
    return tmp_path / "stored"
