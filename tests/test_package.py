import importlib
import inspect
import pkgutil

import graphreact_ray as gr


def test_no_folder_hides_the_command_of_its_name():
    shared = sorted({module.name for module in pkgutil.iter_modules(gr.__path__)} & set(gr.__all__))
    assert "run" in shared
    for name in shared:
        importlib.import_module(f"graphreact_ray.{name}")
        assert inspect.isfunction(getattr(gr, name)), name
