"""The serializer that LangGraph's savers are given: a value gets its class back, or is refused.

LangGraph's own imports whatever a row names, and hands back a plain dict if that fails.
"""

from __future__ import annotations

import sys
from collections.abc import Collection, Iterable
from dataclasses import fields, is_dataclass
from datetime import datetime
from importlib import import_module
from typing import Any, Final, NamedTuple

from ormsgpack import OPT_NON_STR_KEYS, unpackb

from stepwell import _values
from stepwell._codec.classes import KNOWN, ClassFinder, family, mentioned_in
from stepwell._codec.kinds import registered
from stepwell._importer.real import Unimportable, first_question_id
from stepwell.errors import UnknownTypeError

# The msgpack extension codes: how the stored argument is passed to the class.
_ONE, _POSITIONAL, _KEYWORDS, _METHOD, _OLD_MODEL, _MODEL, _ARRAY, _SNAPSHOT = range(8)

_STANDARD: Final = {
    "builtins": "set frozenset",
    "collections": "deque",
    "datetime": "date time datetime timedelta timezone",
    "decimal": "Decimal",
    "ipaddress": "IPv4Address IPv4Interface IPv4Network IPv6Address IPv6Interface IPv6Network",
    "pathlib": "Path PosixPath WindowsPath",
    "pydantic.types": "SecretStr SecretBytes",
    "re": "compile",
    "uuid": "UUID",
    "zoneinfo": "ZoneInfo",
}
_OWN: Final = ("Send", "Command", "Interrupt", "Overwrite", "TimeoutPolicy")


class Snapshot(NamedTuple):
    """The whole value of a `DeltaChannel` key."""

    value: Any


class Deserializer:
    def __init__(self, schemas: Iterable[Any], as_data: Collection[str] = ()) -> None:
        self._schemas, self._as_data = list(schemas), as_data
        self._finder = ClassFinder(self._schemas)
        self._classes: dict[tuple[str, str], Any] = {}
        self._objects: dict[tuple[int, bytes], Any] = {}
        self._failure: Exception | None = None

    def forget(self) -> None:
        """Every checkpoint repeats the objects of the one before, so a thread shares them.

        Nothing that this class returns may therefore be changed.
        """
        self._objects.clear()

    def dumps_typed(self, value: Any) -> tuple[str, bytes]:
        raise TypeError("The importer never writes to LangGraph's tables")

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        kind, blob = data
        if kind == "msgpack":
            return self._parse(blob)
        if kind in ("null", "bytes", "bytearray"):
            return None if kind == "null" else bytes(blob) if kind == "bytes" else bytearray(blob)
        if "+" in kind:
            raise Unimportable("It is encrypted. Set LANGGRAPH_AES_KEY to its key.")
        raise Unimportable(f"It holds a value stored as {kind!r}, and only msgpack is read.")

    def _parse(self, blob: bytes) -> Any:
        try:
            return unpackb(blob, ext_hook=self._object, option=OPT_NON_STR_KEYS)
        except ValueError as error:  # The parser puts this in place of the hook's own error.
            failure, self._failure = self._failure, None
            raise failure or Unimportable(f"A stored value is damaged: {error}") from None

    def _object(self, code: int, blob: bytes) -> Any:
        try:
            return self._objects[code, blob]
        except KeyError:
            pass
        try:
            built = self._objects[code, blob] = self._build(code, self._parse(blob))
        except Exception as error:
            self._failure = error
            raise
        return built

    def _build(self, code: int, stored: Any) -> Any:
        if code == _SNAPSHOT:
            return Snapshot(stored)
        if code == _ARRAY:
            dtype, shape, order, data = stored
            flat = import_module("numpy").frombuffer(data, dtype)
            return flat.reshape(shape, order=order).copy(order)
        if code > _SNAPSHOT:
            raise Unimportable(f"It holds a value of a kind that is not known (code {code}).")
        module, name, argument = stored[:3]
        if f"{module}.{name}" in self._as_data:
            return argument
        if (module, name) not in self._classes:
            self._classes[module, name] = self._find(module, name)
        try:
            return _construct(self._classes[module, name], code, argument)
        except Exception as error:
            raise Unimportable(
                f"A stored {module}.{name} does not fit the class as it is now ({_why(error)}). "
                f"Change the class, or take its fields with --as-data {module}.{name}."
            ) from error

    def _find(self, module: str, name: str) -> Any:
        package = module.partition(".")[0]
        if package == "pathlib":  # Later Pythons define the classes in a private module.
            module = package
        if name in _STANDARD.get(module, "").split():
            return getattr(import_module(module), name)
        if module == "langgraph.types" and name in _OWN:
            return getattr(_values, name)
        if module == "langgraph.store.base" and name in ("Item", "SearchItem"):
            return getattr(import_module("stepwell.store.base"), name)
        own = "stepwell" + module.removeprefix(package) if package == "langgraph" else module
        try:
            return self._finder.find(f"{own}:{name}")
        except UnknownTypeError:
            if f"{module}:{name}" in KNOWN:
                raise
        # A row has neither the name of a class's enclosing scope, nor that of a main script.
        for classes in (mentioned_in(self._schemas), registered, self._defined_with_schemas()):
            named = {cls for cls in classes if cls.__name__ == name}
            if len(named := {cls for cls in named if module in (cls.__module__, "__main__")}) == 1:
                return named.pop()
        raise Unimportable(
            f"It holds a {module}.{name}, a class that the graph's module has not loaded. Load it "
            f"with --module, or take its fields with --as-data {module}.{name}."
        )

    def _defined_with_schemas(self) -> list[type]:
        modules = [sys.modules.get(getattr(item, "__module__", ""), item) for item in self._schemas]
        found = [item for module in modules for item in getattr(module, "__dict__", {}).values()]
        return [item for item in found if isinstance(item, type) and family(item) is not None]


def _construct(cls: Any, code: int, argument: Any) -> Any:
    if code == _ONE:
        return cls(argument)
    if code == _METHOD:
        return cls.fromisoformat(argument)
    if cls is _values.Send:
        return cls(*argument[:2], timeout=argument[2] if len(argument) > 2 else None)
    if code == _POSITIONAL:
        return cls(*argument)
    if code == _MODEL:
        return _model(cls, argument)
    if cls is _values.Interrupt and "id" not in argument:  # Before LangGraph 0.6.
        return cls(argument["value"], first_question_id("|".join(argument["ns"] or ())))
    if cls is _values.Command:  # There, a resume of None is no answer.
        return cls(**{key: value for key, value in argument.items() if value is not None})
    if cls.__module__ == "stepwell.store.base":
        times = {key: datetime.fromisoformat(argument[key]) for key in ("created_at", "updated_at")}
        return cls(**argument | times | {"namespace": tuple(argument["namespace"])})
    later = [field.name for field in fields(cls) if not field.init] if is_dataclass(cls) else []
    built = cls(**{key: value for key, value in argument.items() if key not in later})
    for key in later:
        if key in argument:
            object.__setattr__(built, key, argument[key])
    return built


def _model(cls: Any, argument: Any) -> Any:
    """Models inside a model are stored as dicts, so only validation gives them their classes."""
    if isinstance(argument, dict) and (computed := cls.model_computed_fields):
        argument = {key: value for key, value in argument.items() if key not in computed}
    return cls.model_validate(argument, strict=False, by_name=True)


def _why(error: Exception) -> str:
    if hasattr(error, "errors"):  # Its text would quote the stored data.
        first = error.errors()[0]
        return f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
    return str(error)
