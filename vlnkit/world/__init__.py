"""Houses as graphs, the geometry of the 36 views, episodes and trajectories."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
