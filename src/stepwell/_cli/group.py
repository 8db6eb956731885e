"""The commands, each imported when asked for, and how their failures are reported."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Any, Final, NoReturn

import click

from stepwell import __version__
from stepwell._cli.terminal import one_line
from stepwell._operating.failures import explain

_COMMANDS: Final = {
    "threads": "reading:threads",
    "show": "reading:show",
    "history": "reading:history",
    "diff": "reading:diff",
    "export": "reading:export",
    "ui": "ui:command",
    "stats": "auditing:stats",
    "verify": "auditing:verify",
    "prune": "cleaning:prune",
    "expire": "cleaning:expire",
    "delete": "cleaning:delete",
    "resume": "steering:resume",
    "recover": "steering:recover",
    "check": "steering:check",
    "draw": "steering:draw",
    "import": "importing:command",
    "worker": "worker:command",
    "run": "group:run",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module, _, attribute = _COMMANDS[cmd_name].partition(":")
        command: click.Command = getattr(import_module(f"stepwell._cli.{module}"), attribute)
        return command

    def main(self, args: Sequence[str] | None = None, **options: Any) -> NoReturn:  # type: ignore[override]
        try:
            sys.exit(super().main(args, standalone_mode=False, **options) or 0)
        except click.Abort:
            _fail("Stopped.", 130)
        except click.UsageError as error:
            path = error.ctx.command_path if error.ctx else "stepwell"
            _fail(f"{error.format_message()} See `{path} --help`.", 2)
        except Exception as error:
            if os.environ.get("STEPWELL_DEBUG"):
                raise
            _fail(explain(error), 1)


def _fail(message: str, code: int) -> NoReturn:
    click.echo(f"stepwell: {one_line(message)}", err=True)
    sys.exit(code)


@click.group(
    cls=_Commands,
    invoke_without_command=True,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="stepwell")
@click.pass_context
def cli(context: click.Context) -> None:
    """See and steer the threads of stepwell graphs.

    DATABASE is a SQLite path or a PostgreSQL URL, and may be left out if STEPWELL_DATABASE is set.
    An encrypted one needs STEPWELL_ENCRYPTION_KEY.
    """
    if context.invoked_subcommand is None:
        click.echo(context.get_help())


@click.command(add_help_option=False, context_settings={"ignore_unknown_options": True})
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def run(arguments: tuple[str, ...]) -> None:
    """Run a program with its imports of langgraph answered by stepwell."""
    from stepwell._launch import launch

    launch(arguments)
