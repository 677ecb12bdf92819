"""Run the command line in this process."""

import pytest

from vlnkit.cli.main import main


def vlnkit(*arguments):
    main([str(argument) for argument in arguments])


def refusal(capsys, *arguments):
    """Give the message with which a command fails."""
    with pytest.raises(SystemExit) as stop:
        vlnkit(*arguments)
    assert stop.value.code == 1
    return capsys.readouterr().err
