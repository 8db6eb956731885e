"""The types of a graph's input and output, and pydantic's models and JSON schemas of them."""

from __future__ import annotations

import dataclasses
import inspect
from types import NoneType
from typing import (
    Any,
    Literal,
    NotRequired,
    Required,
    get_args,
    get_origin,
    get_type_hints,
    is_typeddict,
)

from stepwell._engine.plan import Reader

Side = Literal["input", "output"]


def type_of(graph: Any, side: Side) -> Any:
    """A `StateGraph`'s schema, or the annotation of an entrypoint's parameter or result."""
    if hasattr(graph, "builder"):
        return getattr(graph.builder, f"{side}_schema")
    function = graph.plan.entry.action.source
    signature = inspect.signature(function, eval_str=True)
    first = next(iter(signature.parameters.values()))
    hint = first.annotation if side == "input" else signature.return_annotation
    if getattr(get_origin(hint) or hint, "__qualname__", None) == "entrypoint.final":
        return (*get_args(hint), Any)[0]
    return Any if hint is signature.empty else hint


def model_of(graph: Any, side: Side) -> Any:
    """A pydantic model. Any key of an output may be absent."""
    schema, reader = type_of(graph, side), getattr(graph.plan, side)
    if side == "output" and not reader.single:
        hints = _hints(schema, reader)
        return _model(graph, side, {key: (hint, None) for key, hint in hints.items()})
    return schema if _is_model(schema) else _root_model(graph, side, schema)


def json_schema_of(graph: Any, side: Side) -> dict[str, Any]:
    schema, reader = type_of(graph, side), getattr(graph.plan, side)
    if not hasattr(graph, "builder"):
        return json_schema(schema if _is_model(schema) else _root_model(graph, side, schema))
    if reader.single:
        return {**json_schema(_root_model(graph, side, schema)), "default": None}
    if _is_model(schema) or hasattr(schema, "__total__"):
        return json_schema(schema)
    hints, defaults = _hints(schema, reader), _defaults(schema)
    fields = {
        key: (hint, defaults.get(key, None if NoneType in get_args(hint) else ...))
        for key, hint in hints.items()
    }
    return json_schema(_model(graph, side, fields))


def json_schema(schema: Any) -> dict[str, Any]:
    return dict(_pydantic().TypeAdapter(_readable(schema)).json_schema())


def _pydantic() -> Any:
    try:
        import pydantic
    except ModuleNotFoundError:
        raise ModuleNotFoundError(
            "A graph's schemas need pydantic: pip install pydantic", name="pydantic"
        ) from None
    return pydantic


def _is_model(schema: Any) -> bool:
    return hasattr(schema, "model_json_schema")


def _model(graph: Any, side: Side, fields: dict[str, Any]) -> Any:
    public = {key: field for key, field in fields.items() if not key.startswith("_")}
    options = {"arbitrary_types_allowed": True, "protected_namespaces": ()}
    return _pydantic().create_model(_title(graph, side), __config__=options, **public)


def _root_model(graph: Any, side: Side, schema: Any) -> Any:
    body = {
        "__annotations__": {"root": _readable(schema)},
        "__module__": __name__,
        "model_config": {"arbitrary_types_allowed": True},
    }
    return type(_title(graph, side), (_pydantic().RootModel,), body)


def _title(graph: Any, side: Side) -> str:
    # An entrypoint is named after its function here, which LangGraph leaves out of its titles.
    return str(graph.name if hasattr(graph, "builder") else "LangGraph") + side.title()


def _hints(schema: Any, reader: Reader) -> dict[str, Any]:
    if _is_model(schema):
        return {key: schema.model_fields[key].annotation for key in reader.keys}
    hints = get_type_hints(get_origin(schema) or schema)
    return {key: _readable(hints[key]) for key in reader.keys}


def _defaults(schema: Any) -> dict[str, Any]:
    found = {}
    for field in dataclasses.fields(schema) if dataclasses.is_dataclass(schema) else ():
        if field.default_factory is not dataclasses.MISSING:
            found[field.name] = field.default_factory()
        elif field.default is not dataclasses.MISSING:
            found[field.name] = field.default
    return found


def _readable(schema: Any) -> Any:
    """Before Python 3.12, pydantic reads only the TypedDict of `typing_extensions`."""
    if not is_typeddict(schema):
        return schema
    _pydantic()
    import typing_extensions

    hints = get_type_hints(schema, include_extras=True)
    for key, hint in hints.items():
        if get_origin(hint) not in (Required, NotRequired) and key in schema.__optional_keys__:
            hints[key] = NotRequired[hint]
    twin = typing_extensions.TypedDict(schema.__name__, hints)  # type: ignore[misc]
    twin.__doc__ = schema.__doc__
    return twin
