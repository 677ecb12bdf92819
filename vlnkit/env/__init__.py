"""An environment in which any agent can walk: reset, step, observations and an oracle. It needs no torch."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
