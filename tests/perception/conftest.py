from functools import cache

import pytest

from tests.perception import tiny
from tests.perception.painted import write_home


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """Give the folder of one of the models in ``tiny.py``, which is made when first asked for."""
    return cache(lambda name: str(tiny.build(name, tmp_path_factory.mktemp("model") / name)))


@pytest.fixture
def home(tmp_path):
    """A data root with the house ``home``, and its panoramas in ``scans/home``."""
    return write_home(tmp_path)
