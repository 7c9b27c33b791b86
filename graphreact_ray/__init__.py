"""Label the nodes of a text-attributed graph with an LLM, on Ray. `__init__.pyi` lists the public API."""

import importlib

import lazy_loader

__version__ = "0.1.0"

# Each name is imported on first use, so that importing a policy or an engine does not import Ray.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

# Python binds a folder to its name here when it first imports it, which would hide the command of that name. So these
# folders, whose `__init__.py` is empty, are imported now and unbound. Later imports do not bind them again.
for _folder in ("report", "review", "run", "student"):
    importlib.import_module(f"{__name__}.{_folder}")
    del globals()[_folder]
