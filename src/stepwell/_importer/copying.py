"""Copying one thread: in a single commit, under its lease, and only if that loses nothing."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from types import ModuleType
from typing import Any, Literal, NamedTuple

from stepwell._codec import Codec
from stepwell._engine.configs import thread_id_in
from stepwell._engine.discovery import subgraph_of
from stepwell._engine.plan import Graph
from stepwell._importer.real import Unimportable, alias_set_aside
from stepwell._importer.source import Catalog, Source
from stepwell._importer.threads import Conversion, Converted
from stepwell._importer.values import Deserializer
from stepwell._storage import journal
from stepwell._storage.backend import ANYONE, Backend, Busy, Claim, Commit, Granted
from stepwell._storage.records import IMPORTED
from stepwell.checkpoint.base import BaseCheckpointSaver
from stepwell.errors import ThreadConflictError


class Outcome(NamedTuple):
    thread_id: str
    status: Literal["imported", "present", "refused"]
    checkpoints: int = 0
    reason: str = ""


@contextmanager
def open_source(
    target: str,
    is_postgres: bool,
    graphs: Sequence[Graph],
    modules: Sequence[ModuleType] = (),
    as_data: Collection[str] = (),
) -> Iterator[Source]:
    """Stored values get their classes from `graphs`, `modules` and whatever else is loaded."""
    schemas = [schema for graph in _with_subgraphs(graphs) for schema in graph.plan.schemas]
    values = Deserializer([*schemas, *modules], as_data)
    with alias_set_aside(), closing(Source(target, is_postgres, values)) as source:
        yield source


def _with_subgraphs(graphs: Sequence[Graph]) -> list[Graph]:
    found = list(graphs)
    for graph in found:
        children = map(subgraph_of, graph.plan.nodes.values())
        found += [child for child in children if child and child not in found]
    return found


def copy_thread(
    source: Source, saver: BaseCheckpointSaver[Any], graphs: Sequence[Graph], thread_id: str
) -> Outcome:
    """Raises only for what would go wrong with every other thread too."""
    backend = saver.backend
    try:
        thread_id_in({"thread_id": thread_id}, saver.limits)
        granted = backend.perform(Claim(thread_id, ANYONE, importing=True))
    except ValueError as error:
        return Outcome(thread_id, "refused", reason=str(error))
    if isinstance(granted, Busy):
        return Outcome(thread_id, "refused", reason="A run or another import owns it right now.")
    try:
        converted, catalog = _convert(source, saver, graphs, granted)
        if converted is None:
            return Outcome(thread_id, "present")
        _write(backend, granted, converted)
        return Outcome(thread_id, "imported", len(catalog.checkpoints))
    except (Unimportable, ThreadConflictError) as error:
        return Outcome(thread_id, "refused", reason=str(error))
    finally:
        with suppress(ThreadConflictError):
            backend.perform(Commit(granted.lease, (), granted.lease.clock, release=True))


def _convert(
    source: Source, saver: BaseCheckpointSaver[Any], graphs: Sequence[Graph], granted: Granted
) -> tuple[Converted | None, Catalog]:
    try:
        with source.snapshot():
            catalog = source.catalog(granted.lease.thread_id)
            if not catalog.checkpoints:
                raise Unimportable("The source has no such thread.")
            if _is_present(granted, catalog):
                return None, catalog
            return Conversion(source, catalog, graphs, saver.limits).run(), catalog
    except Exception as error:
        if isinstance(error, (Unimportable, ImportError, *source.outages)):
            raise
        is_own = type(error).__module__ == ThreadConflictError.__module__
        raise Unimportable(str(error) if is_own else f"It cannot be read: {error!r}") from error


def _is_present(granted: Granted, catalog: Catalog) -> bool:
    """False if there is no such thread yet, or only an untouched copy that is out of date."""
    head = journal.unpack(granted.rows or (), "")
    if head is None:
        return False
    if IMPORTED not in head.values:
        raise Unimportable("The destination has another thread with this id.")
    fingerprint, clock = Codec().decode(head.values[IMPORTED])
    if fingerprint != catalog.fingerprint and granted.lease.clock != clock:
        raise Unimportable(
            "Since it was imported it has run under both LangGraph and stepwell. To take "
            "LangGraph's, delete stepwell's and import again."
        )
    return bool(fingerprint == catalog.fingerprint)


def _write(backend: Backend, granted: Granted, converted: Converted) -> None:
    rows, clock, summary, metadata = converted
    commit = Commit(granted.lease, rows, clock, summary, metadata or None)
    if granted.rows:
        backend.replace(commit)
    else:
        backend.perform(commit)
    if sorted(backend.rows(granted.lease.thread_id)) != sorted(rows):
        backend.delete([granted.lease.thread_id])
        raise Unimportable("The destination gave back other rows than it was given.")
