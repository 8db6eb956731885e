"""How the configs of a graph, its caller and one call add up."""

from __future__ import annotations

from typing import Any, Final

from stepwell._values import Config, ConfigLike, Limits

DEFAULT_RECURSION_LIMIT: Final = 10007

_TOP_LEVEL = frozenset(
    ("tags", "metadata", "callbacks", "run_name", "run_id", "max_concurrency", "recursion_limit")
)
_DERIVED_METADATA = ("langgraph_", "checkpoint_", "thread_id", "ls_", "__")


def merge_configs(*configs: ConfigLike | None) -> Config:
    """Later configs win. Tags and callbacks add up, and unknown keys go to `configurable`."""
    merged: Config = {"tags": [], "metadata": {}, "callbacks": None, "configurable": {}}
    for config in configs:
        for key, value in config.items() if config else ():
            if value is None:
                continue
            if key in ("configurable", "metadata"):
                merged[key].update(value)
            elif key == "tags":
                merged[key] += [tag for tag in value if tag not in merged[key]]
            elif key == "callbacks" and merged[key] and merged[key] is not value:
                from langchain_core.runnables.config import merge_configs as add_up

                merged[key] = add_up({"callbacks": merged[key]}, {"callbacks": value})["callbacks"]
            elif key in _TOP_LEVEL:
                merged[key] = value
            else:
                merged["configurable"][key] = value
    return merged


def thread_id_in(configurable: Config, limits: Limits) -> str:
    given = configurable.get("thread_id")
    thread_id = "" if given is None else str(given)
    if not thread_id:
        raise ValueError(
            "Checkpointer requires a thread_id that is not empty: pass "
            "config={'configurable': {'thread_id': ...}}."
        )
    if len(thread_id.encode("utf-8", "surrogatepass")) > limits.thread_id_bytes:
        raise ValueError(
            f"The thread_id is longer than the limit of {limits.thread_id_bytes} bytes "
            "(Limits.thread_id_bytes)."
        )
    return thread_id


def owner_in(configurable: Config) -> str | None:
    owner = configurable.get("thread_owner")
    if owner == "":
        raise ValueError("thread_owner must not be empty.")
    return None if owner is None else str(owner)


def metadata_to_save(*configs: ConfigLike | None) -> dict[str, Any]:
    """The scalars that the caller put in `config["metadata"]`."""
    return {
        key: value
        for config in configs
        if config and config.get("metadata")
        for key, value in config["metadata"].items()
        if type(value) in (str, int, float, bool) and not str(key).startswith(_DERIVED_METADATA)
    }


def checkpoint_config(
    thread_id: str, ns: str, checkpoint_id: str, parents: dict[str, str]
) -> Config:
    configurable: Config = {
        "thread_id": thread_id,
        "checkpoint_ns": ns,
        "checkpoint_id": checkpoint_id,
    }
    if parents:
        configurable["checkpoint_map"] = {**parents, ns: checkpoint_id}
    return {"configurable": configurable}
