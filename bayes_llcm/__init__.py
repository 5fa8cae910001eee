"""Which of a classifier's predictions to trust, and which to send to an expert.

__init__.pyi lists the public names; the modules that hold them are private. Each is imported on first use, so that
importing the package costs nothing.
"""

import lazy_loader

__getattr__, __dir__, _names = lazy_loader.attach_stub(__name__, __file__)
__all__ = [name for name in _names if name != "__version__"]
