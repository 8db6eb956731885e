"""Stand-ins for the parts of LangGraph that stepwell leaves out.

They can be imported and named in annotations, so a program fails only where it uses one.
"""

from __future__ import annotations

from types import GenericAlias
from typing import Any, NoReturn


def left_out(name: str, instead: str) -> type[Any]:
    """A class that refuses to be called and says what to use."""

    def refuse(*_args: Any, **_kwargs: Any) -> NoReturn:
        raise NotImplementedError(f"stepwell has no {name}. {instead}")

    body = {"__new__": refuse, "__doc__": instead, "__class_getitem__": classmethod(GenericAlias)}
    return type(name, (), body)
