"""What kills, full disks and rival writers do to a file."""

import subprocess
import sys
import threading

import numpy as np
import pytest

from vlnkit import InputError
from vlnkit.errors import NoRoomError
from vlnkit.files import FeatureStore
from vlnkit.utils.writing import atomic, locked, write_text

KILLED_WRITER = """
import os, sys
from vlnkit.utils.writing import atomic
with atomic(sys.argv[1]) as staged:
    staged.write_text("half")
    os._exit(9)
"""


def test_the_next_write_clears_what_a_kill_left(tmp_path):
    assert subprocess.run([sys.executable, "-c", KILLED_WRITER, tmp_path / "file"]).returncode == 9
    assert [path.read_text() for path in tmp_path.glob(".*/file")] == ["half"]
    write_text(tmp_path / "file", "whole")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"file": "whole"}


def test_a_second_writer_leaves_a_live_one_alone(tmp_path):
    second = threading.Thread(target=write_text, args=(tmp_path / "file", "second"))
    with atomic(tmp_path / "file") as staged:
        staged.write_text("first")
        second.start()
        second.join(0.2)
        assert staged.read_text() == "first"
    second.join()
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"file": "second"}


def test_a_lock_can_refuse_instead_of_waiting(tmp_path):
    with locked(tmp_path / "job"), pytest.raises(InputError, match="taken"), locked(tmp_path / "job", "taken"):
        pass
    with locked(tmp_path / "job", "taken"):
        pass
    assert not any(tmp_path.iterdir())


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("room", [100, 50_000, 250_000])
def test_an_export_onto_a_full_disk_ends_in_one_error(tmp_path, room):
    resource = pytest.importorskip("resource")
    store = FeatureStore.write(tmp_path / "store", [(f"flat_{n}", np.ones((36, 8))) for n in range(200)], {})
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        with pytest.raises(NoRoomError, match=r"Cannot write .*views\.hdf5"):
            store.export(tmp_path / "views.hdf5")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [path.name for path in tmp_path.iterdir()] == ["store"]
