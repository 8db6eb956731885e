"""How a class is named in storage, and found again without importing anything by that name."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from enum import Enum
from types import ModuleType
from typing import Any, Final, get_args, get_origin, get_type_hints

from stepwell._codec.standard import import_class
from stepwell._codec.wire import DATACLASS, ENUM, MODEL, NAMED_TUPLE
from stepwell.errors import UnknownTypeError

_MESSAGES: Final = "langchain_core.messages"

KNOWN: Final = (
    f"{_MESSAGES}.human:HumanMessage",
    f"{_MESSAGES}.ai:AIMessage",
    f"{_MESSAGES}.tool:ToolMessage",
    f"{_MESSAGES}.system:SystemMessage",
    f"{_MESSAGES}.chat:ChatMessage",
    f"{_MESSAGES}.function:FunctionMessage",
    f"{_MESSAGES}.modifier:RemoveMessage",
    f"{_MESSAGES}.base:BaseMessage",
    f"{_MESSAGES}.human:HumanMessageChunk",
    f"{_MESSAGES}.ai:AIMessageChunk",
    f"{_MESSAGES}.tool:ToolMessageChunk",
    f"{_MESSAGES}.system:SystemMessageChunk",
    f"{_MESSAGES}.chat:ChatMessageChunk",
    f"{_MESSAGES}.function:FunctionMessageChunk",
    f"{_MESSAGES}.base:BaseMessageChunk",
    "langchain_core.documents.base:Document",
    "stepwell._values:Send",
    "stepwell._values:Command",
    "stepwell._values:Interrupt",
    "stepwell._values:Overwrite",
    "stepwell._values:TimeoutPolicy",
)
"""Classes that are imported on demand. They are stored by position, so only ever append."""

_PLAIN_ARGUMENTS: Final = {
    cls.__name__: cls for cls in (str, int, float, bool, bytes, list, dict, Any)
}

last_encoded: Final[dict[str, type]] = {}


def class_name(cls: type) -> str:
    # A child of `multiprocessing` runs the main script under another name.
    module = "__main__" if cls.__module__ == "__mp_main__" else cls.__module__
    return f"{module}:{cls.__qualname__}"


def family(cls: type) -> int | None:
    """The marker code for a class that can be rebuilt by setting fields."""
    if issubclass(cls, Enum):
        return ENUM
    if issubclass(cls, tuple):
        return NAMED_TUPLE if hasattr(cls, "_fields") else None
    pydantic = sys.modules.get("pydantic.main")
    if pydantic and issubclass(cls, getattr(pydantic, "BaseModel", ())):
        return MODEL
    return DATACLASS if hasattr(cls, "__dataclass_fields__") else None


class ClassFinder:
    """Looks in a graph's schemas, then at the class last encoded, then at all loaded classes."""

    def __init__(self, schemas: Iterable[Any]) -> None:
        self._schemas = tuple(schemas)
        self._in_schemas: dict[str, type] | None = None

    def find(self, name: str) -> type:
        if name in KNOWN:
            return import_class(*name.split(":"))  # type: ignore[no-any-return]
        if self._in_schemas is None:
            self._in_schemas = {class_name(cls): cls for cls in mentioned_in(self._schemas)}
        cls = self._in_schemas.get(name) or last_encoded.get(name) or _loaded(name)
        if cls is None and name.endswith("]"):
            cls = self._specialise(name)
        if cls is None:
            raise UnknownTypeError(
                f"A stored value has the class {name!r}, which this process has not loaded. "
                "Import the module that defines it, or use it in the graph's schema."
            )
        return cls

    def _specialise(self, name: str) -> type | None:
        """A generic model such as `Box[int]`, which exists only once some code has named it."""
        base, _, inside = name[:-1].partition("[")
        origin: Any = self.find(base)
        arguments = tuple(_type_argument(word) for word in inside.split(", "))
        if family(origin) != MODEL or None in arguments:
            return None
        return origin[arguments]  # type: ignore[no-any-return]


def _type_argument(name: str) -> Any:
    if name in _PLAIN_ARGUMENTS:
        return _PLAIN_ARGUMENTS[name]
    matches = [cls for cls in _all_classes() if cls.__name__ == name and family(cls) is not None]
    return matches[0] if len(matches) == 1 else None


def mentioned_in(schemas: Iterable[Any]) -> Iterator[type]:
    """The data classes that the annotations of `schemas` lead to."""
    pending = list(schemas)
    seen: dict[int, Any] = {}
    while pending:
        hint = pending.pop()
        if id(hint) in seen:
            continue
        seen[id(hint)] = hint
        if (origin := get_origin(hint)) is not None:
            pending += (origin, *get_args(hint))
        elif isinstance(hint, type):
            if family(hint) is not None:
                yield hint
            pending += _field_hints(hint)
        elif isinstance(hint, Enum):  # From a Literal.
            pending.append(type(hint))
        elif hasattr(hint, "__supertype__"):
            pending.append(hint.__supertype__)
        elif type(hint).__name__ == "TypeAliasType":
            with suppress(NameError):
                pending.append(hint.__value__)


def _field_hints(cls: Any) -> list[Any]:
    if family(cls) == MODEL:
        return [field.annotation for field in cls.model_fields.values()]
    try:
        return list(get_type_hints(cls).values())
    except Exception:  # Quoted names of local classes cannot be evaluated; the rest still count.
        return [hint for base in cls.__mro__ for hint in _own_hints(base)]


def _own_hints(cls: type) -> Iterable[Any]:
    if sys.version_info >= (3, 14):
        from annotationlib import Format, get_annotations

        return get_annotations(cls, format=Format.FORWARDREF).values()
    hints = vars(cls).get("__annotations__")
    return hints.values() if isinstance(hints, dict) else ()


def _loaded(name: str) -> type | None:
    module, _, path = name.partition(":")
    found: Any = sys.modules.get(module) or _as_script(module)
    for step in path.split("."):
        # Not getattr, which would let a stored name set off a module's lazy imports.
        is_namespace = type(found) is ModuleType or issubclass(type(found), type)
        found = vars(found).get(step) if is_namespace else None
    if issubclass(type(found), type) and family(found) is not None:
        return found  # type: ignore[no-any-return]
    matches = [
        cls for cls in _all_classes() if cls.__qualname__ == path and class_name(cls) == name
    ]
    return next((cls for cls in reversed(matches) if family(cls) is not None), None)


def _as_script(module: str) -> ModuleType | None:
    """The main script, if a command that imported it would have known it as `module`."""
    main = sys.modules.get("__main__")
    path = (getattr(main, "__file__", None) or "").replace("\\", "/")
    return main if f"/{path}".endswith(f"/{module.replace('.', '/')}.py") else None


def _all_classes() -> list[type]:
    """Every class in the process; siblings in the order they were defined."""
    classes: list[type] = [object]
    seen = {id(object)}
    for cls in classes:
        subclasses: list[type] = type.__subclasses__(cls)
        for subclass in subclasses:
            if id(subclass) not in seen:
                seen.add(id(subclass))
                classes.append(subclass)
    return classes
