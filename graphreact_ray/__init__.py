"""Label the nodes of a text-attributed graph with an LLM, on Ray. `__init__.pyi` lists the public API."""

import lazy_loader

__version__ = "0.1.0"

# Each name is imported on first use, so that importing a policy or an engine does not import Ray.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
