"""The fixed table of standard-library, pydantic and NumPy types.

Nothing here is imported until a value or a row needs it.
"""

from __future__ import annotations

import sys
from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from importlib import import_module
from itertools import chain
from typing import Any, Final, NamedTuple

from ormsgpack import Ext

from stepwell._codec.wire import Builder, Refusal, Writer
from stepwell.errors import UnknownTypeError


class Standard(NamedTuple):
    module: str
    name: str
    split: Callable[[Any], Iterable[Any]]
    join: Callable[[Any, list[Any]], Any] = lambda cls, parts: cls(*parts)

    def load(self) -> Any:
        return import_class(self.module, self.name)


def import_class(module: str, name: str) -> Any:
    """Import a class that one of the codec's own tables names."""
    try:
        return getattr(import_module(module), name)
    except ImportError as error:
        package = module.partition(".")[0].replace("_", "-")
        raise UnknownTypeError(
            f"A stored value is a {module}.{name}; run `pip install {package}` to load it"
        ) from error


def _attributes(*names: str) -> Callable[[Any], list[Any]]:
    return lambda value: [getattr(value, name) for name in names]


def _text(value: Any) -> tuple[str]:
    return (str(value),)


def _from_text(cls: Any, parts: list[Any]) -> Any:
    (text,) = parts
    return cls(_exactly(str, text))


def _exactly(kind: type, part: Any) -> Any:
    if type(part) is not kind:
        raise ValueError(f"expected {kind.__name__}, found {type(part).__name__}")
    return part


def _collect(cls: Any, parts: list[Any]) -> Any:
    return cls(parts)


def flatten(mapping: Mapping[Any, Any]) -> Iterable[Any]:
    return chain.from_iterable(mapping.items())


def _pair_up(parts: Sequence[Any]) -> dict[Any, Any]:
    return dict(zip(parts[::2], parts[1::2], strict=True))


def _from_pairs(cls: Any, parts: list[Any]) -> Any:
    return cls(_pair_up(parts))


def _with_fold(cls: Any, parts: list[Any]) -> Any:
    return cls(*parts[:-1], fold=parts[-1])


def _zone_key(zone: Any) -> tuple[str]:
    if zone.key is None:
        raise Refusal("a ZoneInfo read from a file has no key to find it by")
    return (zone.key,)


def _zone_from_key(cls: Any, parts: list[Any]) -> Any:
    try:
        return _from_text(cls, parts)
    except KeyError:
        raise UnknownTypeError(
            f"This machine does not know the stored time zone {parts[0]!r}; "
            "run `pip install --upgrade tzdata`"
        ) from None


def _content(split: Callable[[Any], Iterable[Any]]) -> Callable[[Any], Iterable[Any]]:
    """For collections that accept attributes, which `split` would lose."""

    def checked(value: Any) -> Iterable[Any]:
        own = {"data", "maps"} if not isinstance(value, dict) else set()
        if others := vars(value).keys() - own:
            raise Refusal(f"this {type(value).__name__} has attributes: {sorted(others)}")
        return split(value)

    return checked


def _join_namespace(cls: Any, parts: list[Any]) -> Any:
    namespace = cls()
    vars(namespace).update(_pair_up(parts))
    return namespace


_FACTORIES: Final[dict[str | None, Any]] = {
    None: None,
    **{cls.__name__: cls for cls in (int, float, bool, str, bytes, tuple, frozenset)},
    **{cls.__name__: cls for cls in (list, dict, set, Counter, OrderedDict, deque)},
}


def _split_defaultdict(value: Any) -> Iterable[Any]:
    name = getattr(value.default_factory, "__name__", None)
    if _FACTORIES.get(name) is not value.default_factory:
        raise Refusal(
            f"a defaultdict's factory must be a built-in type, not {value.default_factory!r}"
        )
    return (name, *flatten(value))


def _split_dtype(dtype: Any) -> Any:
    from numpy.lib.format import descr_to_dtype, dtype_to_descr

    if dtype.hasobject or dtype.metadata or not dtype.itemsize or dtype.isbuiltin == 2:
        raise Refusal(f"NumPy data of dtype {dtype} is more than its bytes")
    description = dtype_to_descr(dtype)  # type: ignore[no-untyped-call, unused-ignore]
    if descr_to_dtype(description) != dtype:  # type: ignore[no-untyped-call, unused-ignore]
        raise Refusal(f"the NumPy dtype {dtype} cannot be described exactly")
    return description


def _split_array(array: Any) -> tuple[Any, ...]:
    order = "F" if array.flags.fnc else "C"
    return _split_dtype(array.dtype), list(array.shape), order, array.tobytes(order)


def _join_array(_cls: Any, parts: list[Any]) -> Any:
    from numpy import frombuffer
    from numpy.lib.format import descr_to_dtype

    description, shape, order, data = parts
    _exactly(list, shape)
    dtype = descr_to_dtype(description)  # type: ignore[no-untyped-call, unused-ignore]
    # `frombuffer` refuses dtypes that hold pointers.
    return frombuffer(bytearray(_exactly(bytes, data)), dtype).reshape(shape, order=order)


def _split_scalar(scalar: Any) -> tuple[Any, ...]:
    array = sys.modules["numpy"].asarray(scalar)
    if array.dtype.kind in "SU" and len(array[()]) != len(scalar):
        raise Refusal(f"a NumPy {type(scalar).__name__} would lose its trailing NULs")
    return _split_array(array)


def _split_secret(secret: Any) -> tuple[Any]:
    return (secret.get_secret_value(),)


_DATE: Final = ("year", "month", "day")
_TIME: Final = ("hour", "minute", "second", "microsecond", "tzinfo", "fold")

TUPLE, SET, FROZENSET, DICT, BIG_INT, ODD_TEXT = range(6)
ARRAY, NUMPY_SCALAR = 50, 51

# The codes are part of the storage format: add to them, never change them.
TYPES: Final[dict[int, Standard]] = {
    TUPLE: Standard("builtins", "tuple", iter, _collect),
    SET: Standard("builtins", "set", iter, _collect),
    FROZENSET: Standard("builtins", "frozenset", iter, _collect),
    DICT: Standard("builtins", "dict", flatten, lambda _, parts: _pair_up(parts)),
    BIG_INT: Standard(
        "builtins",
        "int",
        lambda value: (value.to_bytes(value.bit_length() // 8 + 1, signed=True),),
        lambda _, parts: int.from_bytes(_exactly(bytes, *parts), signed=True),
    ),
    ODD_TEXT: Standard(
        "builtins",
        "str",
        lambda value: (value.encode("utf-8", "surrogatepass"),),
        lambda _, parts: bytes.decode(*parts, errors="surrogatepass"),  # type: ignore[misc]
    ),
    6: Standard(
        "builtins",
        "bytearray",
        lambda value: (bytes(value),),
        lambda cls, parts: cls(_exactly(bytes, *parts)),
    ),
    7: Standard("builtins", "complex", _attributes("real", "imag")),
    8: Standard("builtins", "range", _attributes("start", "stop", "step")),
    10: Standard("collections", "OrderedDict", _content(flatten), _from_pairs),
    11: Standard("collections", "Counter", _content(flatten), _from_pairs),
    12: Standard(
        "collections",
        "defaultdict",
        _split_defaultdict,
        lambda cls, parts: cls(_FACTORIES[parts[0]], _pair_up(parts[1:])),
    ),
    13: Standard(
        "collections",
        "deque",
        lambda value: (value.maxlen, *value),
        lambda cls, parts: cls(parts[1:], parts[0]),
    ),
    14: Standard("collections", "ChainMap", _content(lambda value: value.maps)),
    15: Standard("collections", "UserDict", _content(flatten), _from_pairs),
    16: Standard("collections", "UserList", _content(iter), _collect),
    17: Standard("collections", "UserString", _content(_text), _from_text),
    18: Standard(
        "types",
        "SimpleNamespace",
        lambda value: flatten(vars(value)),
        _join_namespace,
    ),
    20: Standard("datetime", "datetime", _attributes(*_DATE, *_TIME), _with_fold),
    21: Standard("datetime", "date", _attributes(*_DATE)),
    22: Standard("datetime", "time", _attributes(*_TIME), _with_fold),
    23: Standard("datetime", "timedelta", _attributes("days", "seconds", "microseconds")),
    24: Standard("datetime", "timezone", lambda value: value.__getinitargs__()),
    25: Standard("zoneinfo", "ZoneInfo", _zone_key, _zone_from_key),
    26: Standard("decimal", "Decimal", _text, _from_text),
    27: Standard(
        "fractions",
        "Fraction",
        _attributes("numerator", "denominator"),
        lambda cls, parts: cls(_exactly(int, parts[0]), *parts[1:]),
    ),
    28: Standard(
        "uuid",
        "UUID",
        _attributes("bytes"),
        lambda cls, parts: cls(bytes=_exactly(bytes, *parts)),
    ),
    29: Standard(
        "re",
        "Pattern",
        _attributes("pattern", "flags"),
        # The DEBUG flag, 128, would print.
        lambda _, parts: import_module("re").compile(parts[0], parts[1] & ~128),
    ),
    30: Standard("pathlib", "PosixPath", _text, _from_text),
    31: Standard("pathlib", "WindowsPath", _text, _from_text),
    32: Standard("pathlib", "PurePosixPath", _text, _from_text),
    33: Standard("pathlib", "PureWindowsPath", _text, _from_text),
    34: Standard("ipaddress", "IPv4Address", _text, _from_text),
    35: Standard("ipaddress", "IPv6Address", _text, _from_text),
    36: Standard("ipaddress", "IPv4Network", _text, _from_text),
    37: Standard("ipaddress", "IPv6Network", _text, _from_text),
    38: Standard("ipaddress", "IPv4Interface", _text, _from_text),
    39: Standard("ipaddress", "IPv6Interface", _text, _from_text),
    40: Standard("pydantic", "SecretStr", _split_secret),
    41: Standard("pydantic", "SecretBytes", _split_secret),
    42: Standard("pydantic", "AnyUrl", _text, _from_text),
    43: Standard("pydantic", "AnyHttpUrl", _text, _from_text),
    44: Standard("pydantic", "HttpUrl", _text, _from_text),
    45: Standard("pydantic_core", "TzInfo", lambda zone: (zone.utcoffset(None).total_seconds(),)),
    46: Standard("langchain_core.messages.base", "TextAccessor", lambda text: ("".join(text),)),
    ARRAY: Standard("numpy", "ndarray", _split_array, _join_array),
    NUMPY_SCALAR: Standard(
        "numpy", "generic", _split_scalar, lambda cls, parts: _join_array(cls, parts)[()]
    ),
}


FROZEN: Final = frozenset((*range(20, 40), *range(42, 47)))
"""The codes of types whose values never change."""


def standard_code(cls: type) -> int | None:
    package = str(cls.__module__).partition(".")[0]
    for code, entry in TYPES.items():
        if (
            entry.name == cls.__name__
            and entry.module.partition(".")[0] == package
            and entry.load() is cls
        ):
            return code
    if package == "numpy" and cls in import_module("numpy").sctypeDict.values():
        return NUMPY_SCALAR
    return None


def standard_writer(code: int) -> Writer:
    marker, split = Ext(code, b""), TYPES[code].split
    return lambda value: (marker, split(value))


@cache
def standard_builder(code: int) -> Builder:
    if code not in TYPES:
        raise ValueError(f"unknown marker {code}")
    cls, join = TYPES[code].load(), TYPES[code].join
    return lambda row: join(cls, row[1:])
