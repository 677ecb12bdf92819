"""How a task says where its files are published."""

from collections.abc import Sequence
from typing import NamedTuple

SCAN = "?" * 11  # as a pattern, Matterport's names for houses


class Source(NamedTuple):
    """One address. ``name`` is the file's name on a mirror; a .zip is unpacked."""

    name: str
    url: str


class Part(NamedTuple):
    """A file, or the like files of one folder.

    Attributes:
        place: Where it belongs under the root. For several files, the name is a pattern.
        source: What to fetch for it.
        sha256: Of the file, or of what ``sha256sum`` prints for the files in the order of their names. So it does
            not depend on how an archive was packed, which GitHub may change.
        inside: Its folder in the archive.
        files: How many files it has.
        elsewhere: Other places, such as DUET's, at which it counts as present.
    """

    place: str
    source: Source
    sha256: str | None = None
    inside: str = ""
    files: int = 1
    elsewhere: Sequence[str] = ()


def github(repository: str, commit: str) -> Source:
    """Give the archive of a repository."""
    name = f"{repository.partition('/')[2]}-{commit}.zip"  # as a browser saves it
    return Source(name, f"https://github.com/{repository}/archive/{commit}.zip")


def dropbox(key: str, name: str) -> Source:
    """Give a file that is shared on Dropbox."""
    return Source(name, f"https://www.dropbox.com/s/{key}/{name}?dl=1")


def drive(key: str, name: str) -> Source:
    """Give a file that is shared on Google Drive."""
    return Source(name, f"https://drive.usercontent.google.com/download?id={key}&export=download&confirm=t")
