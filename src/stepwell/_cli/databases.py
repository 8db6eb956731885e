"""Finding and opening the database that a command works on."""

from __future__ import annotations

import base64
import functools
import os
import re
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Final, Literal, NamedTuple

import click

from stepwell.errors import EncryptionKeyError

if TYPE_CHECKING:
    from stepwell.checkpoint._sql import SqlSaver

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

DATABASE_VARIABLE: Final = "STEPWELL_DATABASE"
KEY_VARIABLE: Final = "STEPWELL_ENCRYPTION_KEY"

_POSTGRES: Final = re.compile(r"postgres(ql)?://|(.* )?(host|hostaddr|dbname|service)=")
_OTHER_URL: Final = re.compile(r"([a-zA-Z][\w+]+)://")

schema_option: Final = click.option(
    "--schema", envvar="STEPWELL_SCHEMA", help="The PostgreSQL schema that holds the tables."
)


class Location(NamedTuple):
    """A SQLite path or a PostgreSQL connection string; empty if the user gave none."""

    target: str
    schema: str | None = None

    @property
    def is_postgres(self) -> bool:
        return bool(_POSTGRES.match(self.target))

    def open(self, mode: Literal["read", "write", "create"] = "read") -> SqlSaver:
        """A saver that is closed when the command ends. Only `create` makes a file or tables."""
        if mode == "write":
            with self._saver(read_only=True) as probe:
                _set_up(probe)
        return _set_up(click.get_current_context().with_resource(self._saver(mode == "read")))

    def _saver(self, read_only: bool) -> SqlSaver:
        if not self.target:
            raise click.UsageError(
                f"An argument is missing: give DATABASE first, or set {DATABASE_VARIABLE}."
            )
        options: dict[str, Any] = {"encryption_key": encryption_key(), "read_only": read_only}
        if self.is_postgres:
            from stepwell.checkpoint.postgres import PostgresSaver

            return PostgresSaver(self.target, schema=self.schema, **options)
        if url := _OTHER_URL.match(self.target):  # Not quoted, as it may hold a password.
            raise click.UsageError(
                f"DATABASE is a plain SQLite path or a postgresql:// URL, not {url[1]}://."
            )
        if self.schema:
            raise click.UsageError("--schema is for PostgreSQL, and DATABASE is a SQLite path.")
        if os.path.isdir(self.target):
            raise click.ClickException(f"{self.target} is a folder, not a SQLite file.")
        from stepwell.checkpoint.sqlite import SqliteSaver

        return SqliteSaver(self.target, **options)


def _set_up(saver: SqlSaver) -> SqlSaver:
    try:
        saver.setup()
    except EncryptionKeyError as error:
        raise click.ClickException(f"{error} Commands read it from {KEY_VARIABLE}.") from error
    return saver


def encryption_key() -> list[bytes | None] | None:
    """The keys in the environment, as savers and Stores take them."""
    given = os.environ.get(KEY_VARIABLE, "").strip()
    return [_key(text.strip()) for text in given.split(",")] if given else None


def _key(text: str) -> bytes | None:
    if text.lower() == "none":
        return None
    with suppress(ValueError):
        key = bytes.fromhex(text) if len(text) == 64 else base64.urlsafe_b64decode(text + "=")
        if len(key) == 32:
            return key
    raise click.ClickException(f"{KEY_VARIABLE} must hold keys of 32 bytes, in hex or base64.")


def database_argument(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds `[DATABASE]` and `--schema`, passed on as `database: Location`.

    Put it above the command's other arguments, which must be fixed in number.
    """

    @functools.wraps(command)
    def located(database: tuple[str, ...], schema: str | None, **rest: Any) -> Any:
        if len(database) > 1:
            raise click.UsageError("Got too many arguments.")
        target = database[0] if database else os.environ.get(DATABASE_VARIABLE, "")
        return command(database=Location(target, schema), **rest)

    return click.argument("database", nargs=-1, metavar="[DATABASE]")(schema_option(located))


def _is_database(word: str) -> bool:
    return bool(_POSTGRES.match(word) or _OTHER_URL.match(word)) or os.path.isfile(word)


def database_and_threads(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds `[DATABASE] [THREAD]...`, passed on as `database` and `thread_ids`."""

    @functools.wraps(command)
    def located(words: tuple[str, ...], schema: str | None, **rest: Any) -> Any:
        target = os.environ.get(DATABASE_VARIABLE, "")
        # A mistyped path passes for a thread, and is then refused as one that does not exist.
        if words and (not target or _is_database(words[0])):
            target, words = words[0], words[1:]
        thread_ids = list(dict.fromkeys(words))
        return command(database=Location(target, schema), thread_ids=thread_ids, **rest)

    argument = click.argument("words", nargs=-1, metavar="[DATABASE] [THREAD]...")
    return argument(schema_option(located))
