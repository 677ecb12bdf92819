"""The ``vlnkit`` command."""
