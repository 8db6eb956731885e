"""What the tests of the command line and of the inspector share."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from click.testing import CliRunner

from stepwell._cli.group import cli
from stepwell.checkpoint.postgres import PostgresSaver
from stepwell.checkpoint.sqlite import SqliteSaver

STEPWELL = [sys.executable, "-m", "stepwell"]
GRAPH = ("--graph", "refunds_app:graph")
ENVIRONMENT = {
    **{name: value for name, value in os.environ.items() if not name.startswith("STEPWELL_")},
    "PYTHONPATH": str(Path(__file__).parent),
}


def open_saver(target, **options):
    return (SqliteSaver if target.endswith(".db") else PostgresSaver)(target, **options)


def call(*arguments, input=None, color=False, **environment):
    """Run a command in this process."""
    unset = dict.fromkeys(name for name in os.environ if name.startswith("STEPWELL_"))
    return CliRunner().invoke(cli, arguments, input, unset | environment, color=color)


def call_json(*arguments, **environment):
    result = call(*arguments, "--json", **environment)
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def spawn(*arguments, cwd=None):
    """Run a command in a process of its own, as loading a graph changes the import system."""
    command = [*STEPWELL, *arguments]
    return subprocess.run(command, capture_output=True, text=True, env=ENVIRONMENT, cwd=cwd)


@contextmanager
def inspector(*arguments):
    """Gives the link that `stepwell ui` prints."""
    command = [*STEPWELL, "ui", *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=ENVIRONMENT) as server:
        try:
            yield server.stdout.readline().split()[-1]
        finally:
            server.terminate()
