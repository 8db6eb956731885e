"""What a graph takes as its `checkpointer`."""

from typing import Any


def ensure_valid_checkpointer(checkpointer: Any) -> Any:
    if checkpointer is None or isinstance(checkpointer, bool):
        return checkpointer
    from stepwell.checkpoint.base import BaseCheckpointSaver  # Graphs with none never load it.

    if not isinstance(checkpointer, BaseCheckpointSaver):
        kind = type(checkpointer)
        raise TypeError(
            f"Invalid checkpointer provided: {kind.__module__}.{kind.__qualname__}. Use True, "
            "False, None, or a saver from stepwell.checkpoint.memory, .sqlite or .postgres; "
            "from_conn_string() gives one inside a `with` block."
        )
    return checkpointer
