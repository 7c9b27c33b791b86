"""Label the nodes of a text-attributed graph with an LLM, on Ray. `__init__.pyi` lists the public API."""

import sys
from types import ModuleType

import lazy_loader

__version__ = "0.1.0"

# Each name is imported on first use, so that importing a policy or an engine does not import Ray.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


class _Package(ModuleType):
    """Python binds an imported folder to its name here. `run/`, `review/` and others would then hide their commands."""

    def __setattr__(self, name: str, value: object) -> None:
        if not (name in __all__ and isinstance(value, ModuleType)):
            super().__setattr__(name, value)


sys.modules[__name__].__class__ = _Package
