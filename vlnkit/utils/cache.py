"""Build something from the user's files once, and keep it in their cache folder."""

import hashlib
import os
from collections.abc import Callable, Sequence
from pathlib import Path

import platformdirs
from filelock import FileLock


def cache_folder() -> Path:
    """Give ``$VLNKIT_CACHE``, or else the platform's cache folder."""
    return Path(os.environ.get("VLNKIT_CACHE") or platformdirs.user_cache_dir("vlnkit"))


def cached(name: str, sources: Sequence[Path], settings: object, build: Callable[[Path], object]) -> Path:
    """Give the cached result, first calling ``build`` (which writes atomically) if a source or setting is new."""
    files = sorted(file for source in sources for file in (source.iterdir() if source.is_dir() else [source]))
    stamps = [(str(file.resolve()), (status := file.stat()).st_size, status.st_mtime_ns) for file in files]
    path = cache_folder() / f"{hashlib.sha256(repr((stamps, settings)).encode()).hexdigest()[:16]}-{name}"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{path}.lock"):  # other processes wait, then find it built
            if not path.exists():
                build(path)
    return path
