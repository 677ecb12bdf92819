"""Being replaced by ``vlnkit.tasks``."""

SOON_HEADING = 1.52
