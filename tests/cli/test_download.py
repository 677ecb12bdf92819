"""``vlnkit download``, against a local server that also misbehaves. No test contacts a publisher."""

import hashlib
import io
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.cli.running import refusal, vlnkit
from vlnkit.download import catalog
from vlnkit.download import fetching as downloads
from vlnkit.tasks.sources import Part, Source

GRAPHS = {"a_graph.json": b"[1]", "b_graph.json": b"[2]"}
TRAIN, UNHASHED = b'[{"path_id": 1}]', b'[{"path_id": 2}]'


def sha256(content):
    return hashlib.sha256(content).hexdigest()


def archive(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as packed:
        for name, content in files.items():
            packed.writestr(name, content)
    return buffer.getvalue()


def repository(graphs=GRAPHS, **others):
    return archive({f"code-1/graphs/{name}": content for name, content in graphs.items()} | others)


def tree(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


class Publisher(BaseHTTPRequestHandler):
    def do_GET(self):
        name = self.path.rpartition("/")[2]
        self.server.asked.append(self.path)
        fault, content = self.server.faults.get(name), self.server.files[name]
        if fault == "gone":
            return self.send_error(404)
        if fault == "silent":
            return self.server.over.wait()
        content = b"\n<!DOCTYPE html><title>Quota exceeded</title>" if fault == "page" else content
        self.send_response(200)
        if fault != "cut unannounced":
            self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content[: len(content) // 2] if fault in ("cut", "cut unannounced", "stalled") else content)
        if fault == "stalled":
            self.server.over.wait()

    def log_message(self, *args):
        pass


@pytest.fixture(autouse=True)
def server(monkeypatch):
    """A publisher of two small datasets that share their graphs, in place of all the real ones."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), Publisher)
    server.url = f"http://127.0.0.1:{server.server_port}"
    server.asked, server.faults, server.over = [], {}, threading.Event()
    server.files = {"code.zip": repository(), "train.json": TRAIN, "unhashed.json": UNHASHED}
    code, train, unhashed = (Source(name, f"{server.url}/{name}") for name in server.files)
    listing = "".join(f"{sha256(content)}  {name}\n" for name, content in GRAPHS.items())
    graphs = Part("houses/?_graph.json", code, sha256(listing.encode()), "graphs", files=2, elsewhere=["duet/houses"])
    datasets = {
        "r2r": [graphs, Part("R2R/train.json", train, sha256(TRAIN))],
        "soon": [graphs, Part("s.json", unhashed)],
    }
    monkeypatch.setattr("vlnkit.cli.download.datasets", lambda: datasets)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield server
    server.over.set()
    server.shutdown()
    server.server_close()


@pytest.fixture
def root(tmp_path):
    return tmp_path / "my données [1]"


@pytest.fixture
def both(root):
    return ["download", "r2r", "soon", "--root", root, "--accept-terms"]


WHOLE = {"houses/a_graph.json": b"[1]", "houses/b_graph.json": b"[2]", "R2R/train.json": TRAIN, "s.json": UNHASHED}


def test_each_source_is_fetched_once_and_never_again(server, root, both):
    vlnkit(*both)
    vlnkit(*both[:-1])  # nothing to fetch, so nothing to accept
    assert tree(root) == WHOLE
    assert sorted(server.asked) == ["/code.zip", "/train.json", "/unhashed.json"]
    assert sorted(path.name for path in root.iterdir()) == ["R2R", "houses", "s.json"]


@pytest.mark.parametrize(
    ("name", "fault", "message"),
    [
        ("train.json", "gone", "answered 404"),
        ("train.json", "cut", "cut short"),
        ("train.json", "cut unannounced", "SHA-256"),
        ("train.json", "silent", "silent for 1 s"),
        ("code.zip", "stalled", "silent for 1 s"),
        ("code.zip", "cut unannounced", "archive is damaged"),
        ("code.zip", "page", "a web page"),
        ("unhashed.json", "page", "a web page"),
        ("unhashed.json", "cut unannounced", "cut short"),
    ],
)
def test_a_failed_transfer_leaves_nothing_and_only_it_is_repeated(server, root, both, capsys, name, fault, message):
    server.faults[name] = fault
    printed = refusal(capsys, *both, "--timeout", 1)
    assert f"Cannot get {name} from {server.url}/{name}" in printed and message in printed
    lost = {"train.json": "R2R", "code.zip": "houses", "unhashed.json": "s.json"}[name]
    assert tree(root) == {place: content for place, content in WHOLE.items() if not place.startswith(lost)}

    server.faults, server.asked = {}, []
    vlnkit(*both)
    assert (tree(root), server.asked) == (WHOLE, [f"/{name}"])


@pytest.mark.parametrize(
    ("graphs", "message"),
    [({"a_graph.json": b"[1]"}, "has 1 of the 2 files"), (GRAPHS | {"b_graph.json": b"[3]"}, "SHA-256")],
)
def test_an_archive_with_other_contents_is_refused(server, root, both, capsys, graphs, message):
    server.files["code.zip"] = repository(graphs)
    assert message in refusal(capsys, *both)
    assert not (root / "houses").exists()


def test_an_archive_cannot_choose_where_its_files_go_or_fill_the_disk(
    server, tmp_path, root, both, capsys, monkeypatch
):
    server.files["code.zip"] = archive(
        {"../../graphs/a_graph.json": b"[1]", f"{tmp_path}/graphs/b_graph.json": b"[2]", "../../run.sh": b""}
    )
    with monkeypatch.context() as patch:
        patch.setattr(downloads, "MOST_UNPACKED_BYTES", 5)
        assert "unpacks to 6 bytes" in refusal(capsys, *both)
    vlnkit(*both)
    assert tree(tmp_path) == {f"{root.name}/{place}": content for place, content in WHOLE.items()}


def test_the_users_files_are_kept_and_gaps_are_filled(root, both, capsys):
    vlnkit(*both)
    (root / "houses/a_graph.json").unlink()
    (root / "houses/home_graph.json").write_bytes(b"mine")
    vlnkit(*both)
    (root / "R2R/train.json").write_bytes(b"edited")
    assert "train.json differs from the published one, and was kept" in refusal(capsys, *both)
    assert tree(root) == WHOLE | {"houses/home_graph.json": b"mine", "R2R/train.json": b"edited"}


def test_what_duets_layout_has_is_not_fetched(server, root, both, capsys):
    (root / "duet/houses").mkdir(parents=True)
    vlnkit(*both, "--list")
    assert capsys.readouterr().out == "".join(f"{n}\t{server.url}/{n}\n" for n in ("train.json", "unhashed.json"))
    assert server.asked == []


@pytest.mark.parametrize("answer", ["", "\n", "no\n"])
def test_nothing_is_fetched_until_the_terms_are_accepted(server, root, both, capsys, monkeypatch, answer):
    monkeypatch.setattr("sys.stdin", io.StringIO(answer))
    printed = refusal(capsys, *both[:-1])
    assert catalog.TERMS in printed and "--accept-terms" in printed
    assert server.asked == [] and not root.exists()
    monkeypatch.setattr("sys.stdin", io.StringIO("Yes\n"))
    vlnkit(*both[:-1])
    assert tree(root) == WHOLE


def test_a_mirror_is_an_address_or_a_folder(server, tmp_path, root, both, capsys):
    (tmp_path / "code.zip").write_bytes(repository())
    assert "train.json: there is no such file" in refusal(capsys, *both, "--mirror", tmp_path)
    vlnkit(*both, "--mirror", f"{server.url}/copy/")
    assert (tree(root), server.asked) == (WHOLE, ["/copy/train.json", "/copy/unhashed.json"])


def test_what_needs_a_signed_form_is_explained(root, capsys):
    printed = refusal(capsys, "download", "images", "--root", root)
    assert "https://niessner.github.io/Matterport/" in printed and f"{root}/v1/scans" in printed


def test_the_catalogs_checksums_are_those_of_the_real_files(real_root):
    parts = {part.place: part for parts in catalog.datasets().values() for part in parts if part.sha256}
    assert len(parts) == 15
    for place, part in parts.items():
        assert downloads.checksum(list(real_root.glob(place))) == part.sha256, place
