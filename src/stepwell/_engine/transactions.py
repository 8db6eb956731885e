"""A task whose SQL commits together with its result, and so takes effect exactly once."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from stepwell._engine.actions import Action
from stepwell._engine.driver import BLOCKING, Driver
from stepwell._engine.scope import Scope
from stepwell._storage.database import Unreachable
from stepwell._storage.journal import pack_note


async def in_transaction(
    scope: Scope, action: Action, args: Sequence[Any], kwargs: dict[str, Any], driver: Driver
) -> Any:
    run, recorder, checkpoint = scope.run, scope.run.recorder, scope.checkpoint
    if not (recorder and checkpoint):
        raise RuntimeError(
            f"Transactional task {action.name!r} needs a SQLite or PostgreSQL checkpointer."
        )
    if run.durability == "exit":
        raise ValueError(
            f"Transactional task {action.name!r} commits at once, so it cannot run with "
            "durability='exit'."
        )
    session, scope.in_transaction = recorder.session, True
    await session.flush(driver)

    def transact() -> Any:
        is_committing = False
        try:
            with session.backend.transaction(session.request(()).lease) as transaction:
                given = (transaction.connection, *args)
                keywords = action.arguments(scope, len(given)) | kwargs
                result = scope.enter(BLOCKING).run(_call, action, given, keywords, driver)
                data = recorder.codec.encode(result, f"result of {action.name}")
                record = scope.done_record(data, scope.attempt)
                is_committing = True
                transaction.append(
                    session.request([pack_note(checkpoint, session.tick(), [record])])
                )
        except Exception as error:
            # It may have committed all the same. Only the database knows, so the run must stop.
            if is_committing or isinstance(error, Unreachable):  # Nor is an outage its failure.
                session.failure = session.failure or error
            raise
        checkpoint.records[record.key] = record
        return result

    return await driver.offload(transact)


def _call(action: Action, args: Sequence[Any], keywords: dict[str, Any], driver: Driver) -> Any:
    if action.func or not action.afunc:
        return action.blocking()(*args, **keywords)
    import asyncio

    return asyncio.run_coroutine_threadsafe(action.afunc(*args, **keywords), driver.loop).result()
