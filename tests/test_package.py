import importlib

import pytest

import graphreact_ray as gr


@pytest.mark.parametrize("name", ["run", "review", "report", "student"])
def test_a_folder_does_not_hide_the_command_of_its_name(name):
    folder = importlib.import_module(f"graphreact_ray.{name}")
    setattr(gr, name, folder)  # Python does this when it first imports the folder.
    assert getattr(gr, name).__module__ == f"graphreact_ray.commands.{name}"
