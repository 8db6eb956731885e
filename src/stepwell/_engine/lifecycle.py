"""A run from its opening to the release of its thread, however it ends."""

from __future__ import annotations

from functools import partial
from typing import Any

from stepwell._engine.entering import take_input
from stepwell._engine.loop import run_steps
from stepwell._engine.observer import around, observers_for
from stepwell._engine.questions import open_questions
from stepwell._engine.run import Run
from stepwell._engine.state import complete
from stepwell._values import Command
from stepwell.errors import GraphBubbleUp, InvalidUpdateError, ParentCommand


async def run_graph(run: Run, input: Any) -> Any:
    """Gives the graph's output. If it paused, `run.interrupts` holds the questions."""
    if (parent := run.parent) and not run.ns:
        from stepwell._engine.ledger import position_of

        run.take_place(parent, position_of(parent, "subgraph", run.plan.likeness, (input,)))
    if observers := observers_for(run):
        run.observers = observers
        run.is_traced = any(observer.wraps for observer in observers)
    if run.is_traced:
        return await around(observers, "around_run", run, input, partial(_run, run, input))
    return await _run(run, input)


async def _run(run: Run, input: Any) -> Any:
    try:
        await _open(run, input)
        run.is_opening = False
        await run_steps(run)
        return run.result()
    except GeneratorExit:
        if run.session and run.parent is None:
            run.session.drop()
        raise
    except BaseException as error:
        if isinstance(error, ParentCommand) and run.caller:
            vars(error).setdefault("is_for", run.caller.run)
        await abort(run, error)
        raise
    finally:
        run.has_ended = True
        if recorder := run.recorder:
            if recorder.session.namespace_users.get(run.ns) is run:
                del recorder.session.namespace_users[run.ns]
            recorder.let_go()
            run.values = {}


async def _open(run: Run, input: Any) -> None:
    if isinstance(input, Command) and input.graph is not None:
        raise InvalidUpdateError("There is no parent graph for an input Command to go to")
    if run.saver is True and run.parent is None:
        raise RuntimeError("checkpointer=True cannot be used for root graphs.")
    is_saved = run.parent.run.recorder if run.parent else run.saver not in (None, False)
    if is_saved and run.graph.checkpointer is not False:
        # Imported here because it brings in the codec and the storage format.
        from stepwell._engine.opening import open_subgraph, open_thread

        return await (open_subgraph if run.parent else open_thread)(run, input)
    if isinstance(input, Command) and input.has_answer:
        raise RuntimeError("Cannot use Command(resume=...) without checkpointer")
    run.values = complete(run.plan, {})
    await take_input(run, input)


async def abort(run: Run, error: BaseException) -> None:
    """Save what has finished and release the thread."""
    recorder, session = run.recorder, run.session
    if recorder is None or session is None:
        return
    try:
        if run.checkpoint and not (recorder.is_closed or run.is_opening or session.failure):
            asking = open_questions(run.checkpoint)
            if isinstance(error, Exception) and not isinstance(error, GraphBubbleUp):
                await recorder.close(recorder.summary("error", asking, repr(error)))
            else:
                await recorder.close(recorder.summary(run.status_if_stopped, asking))
    except Exception as failure:
        error.add_note(f"Saving the run's last results failed too: {failure!r}")
    finally:
        if run.parent is None:
            await session.give_up(run.driver, None)
