"""`update_state`: writing to a thread as if a node had."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from time import time
from typing import Any

from stepwell._engine import branching, routing
from stepwell._engine.branching import Place, afresh, branch_off, carried, cut_since
from stepwell._engine.configs import checkpoint_config
from stepwell._engine.driver import Driver
from stepwell._engine.entering import entry_task
from stepwell._engine.lifecycle import abort
from stepwell._engine.loop import writes_in
from stepwell._engine.outcome import Outcome
from stepwell._engine.plan import Graph, Node, Pending
from stepwell._engine.questions import open_questions
from stepwell._engine.recorder import Recorder
from stepwell._engine.replay import load_checkpoint
from stepwell._engine.results import interpret, prepare
from stepwell._engine.run import Options, Run, without_task_ids
from stepwell._engine.scope import Scope, current_scope
from stepwell._engine.session import Session
from stepwell._engine.snapshots import graph_at, stored_namespace
from stepwell._engine.state import detach, merge
from stepwell._engine.tasks import take_up
from stepwell._storage import history
from stepwell._storage.records import PARENTS, Checkpoint, TaskRecord
from stepwell._values import Config, StateUpdate
from stepwell.constants import END
from stepwell.errors import InvalidUpdateError


async def edit_thread(
    root: Graph,
    saver: Any,
    driver: Driver,
    config: Config,
    supersteps: Sequence[Sequence[StateUpdate]],
) -> Config:
    """Each superstep adds one checkpoint. All are committed together, or none."""
    if not supersteps:
        raise ValueError("No supersteps provided")
    if not all(supersteps):
        raise ValueError("No updates provided")
    configurable = config["configurable"]
    ns = configurable.get("checkpoint_ns") or ""
    graph = graph_at(root, ns)
    if graph is None:
        raise ValueError(f"Subgraph {without_task_ids(ns)} not found")
    run = Run(graph, driver, config, Options(is_edit=True))
    run.saver, run.ns = saver, stored_namespace(graph, ns)
    run.store = root.store if run.store is None else run.store
    session = run.session = Session(saver, configurable, driver)
    session.metadata = run.metadata or None
    recorder = run.recorder = Recorder(run, session)
    try:
        caller = current_scope()
        editor = _Editor(recorder)
        await editor.open(await session.claim(caller, edit=True), configurable.get("checkpoint_id"))
        for updates in supersteps:
            await editor.apply([StateUpdate(*update) for update in updates])
        assert run.checkpoint
        status = "interrupted" if run.checkpoint.tasks else "idle"
        await recorder.close(recorder.summary(status, open_questions(run.checkpoint)))  # type: ignore[arg-type]
    except BaseException as error:
        await abort(run, error)
        raise
    finally:
        run.has_ended = True
        recorder.let_go()
        run.values = {}
    parents = (
        recorder.codec.decode(recorder.encoded[PARENTS]) if PARENTS in recorder.encoded else {}
    )
    edited = checkpoint_config(session.thread_id, run.ns, run.checkpoint.id, parents)
    if session.owner is not None:
        edited["configurable"]["thread_owner"] = session.owner
    return edited


class _Editor:
    is_head = True

    def __init__(self, recorder: Recorder) -> None:
        self.recorder, self.run, self.plan = recorder, recorder.run, recorder.run.plan

    async def open(self, head: Checkpoint | None, wanted: str | None) -> None:
        run, recorder = self.run, self.recorder
        if run.ns:
            head = await recorder.session.read(run.driver, partial(history.load, ns=run.ns))
        self.is_head = not wanted or bool(head and head.id == wanted)
        start = head if self.is_head else await load_checkpoint(recorder, run.ns, str(wanted))
        branching.restore(recorder, start)
        run.stop = run.step + run.config["recursion_limit"]
        if start and not self.is_head and not run.ns:
            cut_since(recorder, start.id)

    async def apply(self, updates: list[StateUpdate]) -> None:
        values, as_node, _ = updates[0]
        special = {str(update.as_node) for update in updates} & {END, "__input__", "__copy__"}
        if special and len(updates) > 1:
            raise InvalidUpdateError(
                f"Cannot apply multiple updates when updating as {min(special)}"
            )
        if as_node == "__copy__":
            await self._copy(values)
        elif as_node == "__input__":
            branch_off(self.recorder, "input", [Place(entry_task(self.run, values)[0].stored)])
        elif as_node == END and values is None:
            self._fold()
            self.recorder.accept(self.run.values, ())
            self.run.waiting = routing.forget_fired(self.run.waiting, self._pending())
            self.recorder.record_waiting()
            branch_off(self.recorder, "update", ())
        elif as_node is None and len(updates) == 1 and self._waits_at_question():
            self._keep_place(values)
        else:
            await self._act_as_nodes(updates)
        self.is_head = True

    async def _copy(self, updates: Any) -> None:
        old = self.run.checkpoint
        if old is None:
            raise InvalidUpdateError("Cannot copy a non-existent checkpoint")
        if self.is_head and not old.ns:
            cut_since(self.recorder, old.id)
        branch_off(self.recorder, "fork", afresh(old), is_sibling=True)
        self.is_head = True
        if isinstance(updates, list) and updates:
            await self.apply([StateUpdate(*update) for update in updates])

    def _pending(self) -> list[Pending]:
        tasks = self.run.checkpoint.tasks if self.run.checkpoint else ()
        return [self.plan.restore(task) for task in tasks if task.name in self.plan.by_any_name]

    def _waits_at_question(self) -> bool:
        checkpoint = self.run.checkpoint
        return bool(
            checkpoint
            and self.is_head
            and any(
                record.status == "paused" or (record.status == "failed" and record.questions)
                for record in checkpoint.records.values()
            )
        )

    def _fold(self) -> None:
        """The edit comes after what finished tasks wrote, so those must not be merged again."""
        checkpoint = self.run.checkpoint
        if checkpoint and self.is_head and branching.fold_finished(self.recorder):
            for index, record in branching.finished_records(checkpoint):
                checkpoint.records[str(index)] = record._replace(writes=())

    def _keep_place(self, values: Any) -> None:
        run, plan, recorder = self.run, self.plan, self.recorder
        assert run.checkpoint
        self._fold()
        writes, targets = interpret(plan, values, "update_state")
        writes, _ = detach(plan, recorder.codec, prepare(plan, writes))
        recorder.accept(merge(plan, run.values, writes, ends_step=False), writes)
        extra = routing.resolve(run, targets, "update_state", True)
        branch_off(recorder, "update", branching.with_more(carried(run.checkpoint), extra))

    async def _act_as_nodes(self, updates: list[StateUpdate]) -> None:
        run, recorder, old = self.run, self.recorder, self.run.checkpoint
        is_implied = updates[0].as_node is None
        if len(updates) > 1 and any(update.as_node is None for update in updates):
            raise InvalidUpdateError("as_node is required when applying multiple updates")
        nodes = [self._node(update.as_node) for update in updates]
        self._fold()
        outcomes = []
        for node, update in zip(nodes, updates, strict=True):
            scope, outcome = Scope(run, node.by_edge, -1, time()), Outcome(node.by_edge, -1)
            scope.checkpoint = None
            writes, targets = interpret(self.plan, update.values, node.name)
            writes = writes if node.action else prepare(self.plan, writes)
            await take_up(scope, outcome, writes, targets, run.values)
            outcomes.append(outcome)
        writes = writes_in(outcomes)
        recorder.accept(merge(self.plan, run.values, writes), writes)
        places = [Place(pending.stored) for pending in routing.schedule(run, outcomes)]
        recorder.record_waiting()
        results: list[TaskRecord] = []
        if old and is_implied:
            places = branching.with_more(places, [p for p in self._pending() if p.stored.by_goto])
            places = _match_up(places, old) if self.is_head and old.records else places
        if old and self.is_head and not (is_implied and old.records):
            results = _as_results(old, updates, outcomes)
        branch_off(recorder, "update", places, results)

    def _node(self, name: str | None) -> Node:
        plan, checkpoint = self.plan, self.run.checkpoint
        if name is None:
            writers = checkpoint.writers if checkpoint else ()
            if len(writers) > 1:
                raise InvalidUpdateError(
                    f"Ambiguous update, specify as_node: the last step ran {list(writers)}"
                )
            name = writers[0] if writers else plan.entry.name
        if name not in plan.by_any_name:
            raise InvalidUpdateError(f"Node {name} does not exist")
        return plan.by_any_name[name]


def _match_up(places: Sequence[Place], old: Checkpoint) -> list[Place]:
    """Tasks that are due again after the edit keep the progress that they had made."""
    origins: dict[Any, list[int]] = {}
    for index, task in enumerate(old.tasks):
        origins.setdefault((task.name, task.payload and tuple(task.payload)), []).append(index)
    matched = []
    for task, _ in places:
        same = origins.get((task.name, task.payload and tuple(task.payload)))
        matched.append(Place(task, same.pop(0) if same else None))
    return matched


def _as_results(
    old: Checkpoint, updates: Sequence[StateUpdate], outcomes: Sequence[Outcome]
) -> list[TaskRecord]:
    """History shows each update as the result of the pending task that it stood in for."""
    finished = dict(branching.finished_records(old))
    free = [index for index in range(len(old.tasks)) if index not in finished]
    results = []
    for update, outcome in zip(updates, outcomes, strict=True):
        for index in free:
            name = old.tasks[index].name
            if name == outcome.node.name and update.task_id in (None, old.task_id(index)):
                free.remove(index)
                outcome.index = index
                results.append(outcome.record(old.records.get(str(index))))
                break
    return results
