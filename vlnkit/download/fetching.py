"""Fetch published files into a data root. A file appears there only once it is checked, and never replaces one."""

import hashlib
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from vlnkit.errors import InputError
from vlnkit.tasks.sources import Part, Source
from vlnkit.utils.cache import file_digest
from vlnkit.utils.progress import Progress
from vlnkit.utils.reading import is_record_file, read_entries
from vlnkit.utils.writing import explaining_no_room

MOST_UNPACKED_BYTES = 20_000_000_000
TIMEOUT = 60.0


def is_missing(part: Part, root: Path) -> bool:
    """Say whether a root lacks any of a part's files."""
    return len(_files(part, root)) < part.files and not any((root / place).exists() for place in part.elsewhere)


def is_altered(part: Part, root: Path) -> bool:
    """Say whether a part's files are all there, but are not the published ones."""
    files = _files(part, root)
    return len(files) == part.files and part.sha256 is not None and checksum(files) != part.sha256


def checksum(files: Sequence[Path]) -> str:
    """Give the SHA-256 of one file, or of the list that ``sha256sum`` prints for several."""
    if len(files) == 1:
        return file_digest(files[0])
    listing = "".join(f"{file_digest(file)}  {file.name}\n" for file in sorted(files, key=lambda file: file.name))
    return hashlib.sha256(listing.encode()).hexdigest()


def fetch(
    source: Source, parts: Sequence[Part], root: Path, mirror: str | None = None, timeout: float = TIMEOUT
) -> None:
    """Get one source, and add to the root what it lacks of these parts.

    Args:
        source: What to get.
        parts: What to take from it.
        root: The data root.
        mirror: An address or a folder that has the source under its name, in place of the publisher.
        timeout: How many seconds the server may stay silent.
    """
    address = f"{mirror.rstrip('/')}/{source.name}" if mirror else source.url
    root.mkdir(parents=True, exist_ok=True)
    with explaining_no_room(root), tempfile.TemporaryDirectory(prefix=".download-", dir=root) as folder:
        received, staging = Path(folder, source.name), Path(folder, "root")
        try:
            _receive(address, received, timeout)
            for part in parts:
                _unpack(part, received, staging)
                _verify(part, staging)
        except InputError as error:
            raise InputError(f"Cannot get {source.name} from {address}: {error}") from None
        for part in parts:
            _move_in(part, staging, root)


def _files(part: Part, root: Path) -> list[Path]:
    return list(root.glob(part.place))


def _receive(address: str, path: Path, timeout: float) -> None:
    if "://" in address:
        _download(address, path, timeout)
    elif Path(address).expanduser().is_file():
        shutil.copyfile(Path(address).expanduser(), path)
    else:
        raise InputError("there is no such file.")
    with path.open("rb") as file:
        if file.read(1000).lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<"):
            raise InputError("it gave a web page, such as a login or a quota notice, in place of the file.")


def _download(url: str, path: Path, timeout: float) -> None:
    import requests

    try:
        with requests.get(url, stream=True, timeout=timeout) as response, path.open("wb") as file:
            response.raise_for_status()
            size = response.headers.get("Content-Length", "")
            known = size.isdecimal() and "Content-Encoding" not in response.headers
            with Progress(path.name[:28], int(size) if known else None, "B", unit_scale=True) as bar:
                for chunk in response.iter_content(1 << 18):
                    bar.update(file.write(chunk))
    except requests.HTTPError as error:
        assert error.response is not None
        raise InputError(f"the server answered {error.response.status_code} {error.response.reason}.") from None
    except requests.exceptions.ChunkedEncodingError:
        raise InputError(f"the transfer was cut short after {path.stat().st_size:,} bytes.") from None
    except requests.RequestException as error:
        cause: BaseException = error
        while cause.__context__:  # requests wraps the system's one line in three of its own
            cause = cause.__context__
        reason = f"the server was silent for {timeout:g} s" if isinstance(cause, TimeoutError) else cause
        raise InputError(f"{reason}.") from None


def _unpack(part: Part, received: Path, staging: Path) -> None:
    place = staging / part.place
    place.parent.mkdir(parents=True, exist_ok=True)
    if received.suffix != ".zip":
        received.rename(place)
        return
    try:
        with zipfile.ZipFile(received) as archive:
            members = [one for one in archive.infolist() if _belongs(Path(one.filename), part)]
            if (size := sum(member.file_size for member in members)) > MOST_UNPACKED_BYTES:
                raise InputError(f"it unpacks to {size:,} bytes. The limit is {MOST_UNPACKED_BYTES:,}.")
            for member in members:  # by their last name and as plain files, so that none can lead elsewhere
                with archive.open(member) as packed, place.with_name(Path(member.filename).name).open("wb") as file:
                    shutil.copyfileobj(packed, file)
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError) as error:
        raise InputError(f"the archive is damaged or cut short ({error}).") from None


def _belongs(member: Path, part: Part) -> bool:
    inside = member.parent.as_posix().endswith(part.inside)
    return inside and fnmatchcase(member.name, Path(part.place).name)


def _verify(part: Part, staging: Path) -> None:
    files = _files(part, staging)
    if len(files) != part.files:
        raise InputError(f"it has {len(files):,} of the {part.files:,} files for {part.place}.")
    if is_altered(part, staging):
        raise InputError(f"{part.place} is damaged or was changed: its SHA-256 is not the published one.")
    if part.sha256 is None and is_record_file(files[0]):
        try:
            read_entries(files[0], "JSON file", ())
        except InputError:
            raise InputError("it is cut short, or is not JSON.") from None


def _move_in(part: Part, staging: Path, root: Path) -> None:
    folder = (root / part.place).parent
    if part.files > 1 and not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        shutil.move((staging / part.place).parent, folder)
        return
    folder.mkdir(parents=True, exist_ok=True)
    for file in _files(part, staging):
        if not (folder / file.name).exists():
            shutil.move(file, folder / file.name)
