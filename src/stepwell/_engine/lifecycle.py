"""A run from its opening to the release of its thread, however it ends."""

from __future__ import annotations

from functools import partial
from typing import Any

from stepwell._engine.loop import run_steps
from stepwell._engine.observer import around, observers_for
from stepwell._engine.opening import open_run
from stepwell._engine.questions import open_questions
from stepwell._engine.run import Run
from stepwell.errors import GraphBubbleUp, ParentCommand


async def run_graph(run: Run, input: Any) -> Any:
    """Gives the graph's output. If it paused, `run.interrupts` holds the questions."""
    if observers := observers_for(run):
        run.observers = observers
        run.is_traced = any(observer.wraps for observer in observers)
    if run.is_traced:
        return await around(observers, "around_run", run, input, partial(_run, run, input))
    return await _run(run, input)


async def _run(run: Run, input: Any) -> Any:
    try:
        await open_run(run, input)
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
            # The next run can take over the objects that nobody refers to any more.
            recorder.trackers.release()
            run.values = {}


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
                await recorder.close(recorder.summary("interrupted", asking))
    except Exception as failure:
        error.add_note(f"Saving the run's last results failed too: {failure!r}")
    finally:
        if run.parent is None:
            await session.give_up(run.driver, None)
