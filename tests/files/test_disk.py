import os

import msgspec
import pytest

from vlnkit import InputError
from vlnkit.utils.cache import cached
from vlnkit.utils.reading import read_json, read_records
from vlnkit.utils.writing import atomic, write_json


class Row(msgspec.Struct):
    a: int


@pytest.mark.parametrize("content", [b'[{"a":1},{"a":2}]', b'\xef\xbb\xbf{"a":1}\r\n\r\n{"a":"2"}\r\n'])
def test_a_list_and_lines_saved_on_windows_read_alike(tmp_path, content):
    (tmp_path / "file").write_bytes(content)
    assert read_records(tmp_path / "file", Row, "table") == [Row(1), Row(2)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("[]".encode("utf-16"), "not UTF-8"),
        (b'[{"a":1},{"a"', "not a valid table: .*truncated"),
        (b'{"a":1}\n{"a":[]}', "at entry 2, is not a valid table"),
        (b"", "is empty"),
        (b'{"rows": [{"a": 1}], "by": "me"}', "an object with the fields rows, by, but a valid table is a list"),
        ('[{"é": 1},\n{"a": NaN}]'.encode(), "invalid character on line 2, at 'NaN"),
    ],
)
def test_an_unreadable_file_is_explained(tmp_path, content, message):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_records(tmp_path / "file", Row, "table")


def test_an_interrupted_write_leaves_the_old_file_and_nothing_else(tmp_path):
    write_json(tmp_path / "file", [1])
    with pytest.raises(KeyboardInterrupt), atomic(tmp_path / "file") as staged:
        staged.write_text("[2")
        raise KeyboardInterrupt
    assert read_json(tmp_path / "file", list, "list") == [1]
    assert [path.name for path in tmp_path.iterdir()] == ["file"]


def test_a_folder_is_not_replaced_by_a_file(tmp_path):
    with pytest.raises(InputError, match="is a folder"):
        write_json(tmp_path, [])


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_not_replaced_by_a_file(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError, match="device or a pipe"):
        write_json(tmp_path / "pipe", [])


def test_the_cache_builds_again_only_for_a_new_source_or_setting(tmp_path):
    source, built = tmp_path / "source", []

    def fetch(setting):
        return cached("copy", [tmp_path], setting, lambda out: built.append(write_json(out, source.read_text())))

    source.write_text("old")
    assert fetch(1) == fetch(1) != fetch(2)
    source.write_text("newer")
    assert fetch(1).read_text().strip() == '"newer"'
    assert len(built) == 3
