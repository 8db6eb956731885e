"""Where the two libraries may differ, and why. All else that a caller can see must be equal.

docs/differences.md lists each of these, and each limit on what a random program may do.
"""

from .blueprints import Workflow, all_steps
from .scripts import plain

_ONE_STEP_KEYS = ("topic", "brief", "any")
_ENTRYPOINT = "flow:ID"


def durabilities(plan, wanted):
    """Those at which LangGraph runs the plan soundly. May take the plan's joins away."""
    graphs = [plan, *(step.child for step in all_steps(plan) if step.child)]
    graphs = [graph for graph in graphs if not isinstance(graph, Workflow)]
    if any(graph.checkpointer is False for graph in graphs):  # "sync" would crash it.
        wanted = [option for option in wanted if option != "sync"]
    if "sync" in wanted and any(graph.joins for graph in graphs):
        return ["sync"]  # Else it may save a join's progress after the next step has added to it.
    for graph in graphs if len(wanted) > 1 or wanted == ["exit"] else ():
        graph.joins = []
    return wanted


def nodes_to_edit_as(plan, features):
    steps = getattr(plan, "steps", ())
    # An edit as a node that was waited for ends the wait, where LangGraph still runs the node.
    awaited = [target for _, target in getattr(plan, "joins", ())]
    names = [step.name for step in steps if not (step.defer or step.name in awaited)]
    # To find the node that ran last, LangGraph overlooks Sends and counts a join's target twice.
    # It also forgets that node's `goto`, which stepwell keeps.
    jumps = any(step.sends or step.child or step.chooser == "command" for step in steps)
    may_imply = not (features.parallel or jumps)
    return names + [None] * 3 * may_imply or ["__start__"]


def differs_by_guarantee(case, move, player):
    """Whether stepwell is meant to do something else on this move."""
    head = player.state()
    if move.kind == "input":  # What a paused step's finished tasks wrote is kept.
        return _has_finished_tasks(head)
    # A second replay would start from unlike inner histories, or in LangGraph see the first's.
    keeps_state = any(step.child.checkpointer for step in all_steps(case.plan) if step.child)
    is_once_only = move.kind == "replay_inside" or (move.kind == "replay" and keeps_state)
    if is_once_only and any(past.metadata["source"] == "fork" for past in player.history()):
        return True
    if move.kind == "replay_inside" and (past := player.past_inside(move)):
        # LangGraph starts a subgraph over, from whichever checkpoint, unless it keeps state.
        return ":" in past.config["configurable"]["checkpoint_ns"] and past.metadata["step"] > 0
    if move.kind == "replay" and player.past(move) == head.config:
        # Going on from a fork is a resume, so answers and finished steps of subgraphs stand.
        is_fork = head.metadata["source"] in ("update", "fork")
        return is_fork and any(task.state or task.interrupts for task in head.tasks)
    if move.kind not in ("edit", "fork"):
        return False
    edited = head if move.kind == "edit" else player.state(player.past(move))
    if edited.config == head.config and any(task.interrupts for task in head.tasks):
        return True  # An edit at a question keeps the thread's place.
    # A deferred node that was due waits again for whatever the edit starts.
    return any(step.defer and step.name in edited.next for step in case.plan.steps)


def _has_finished_tasks(state):
    """Also in a subgraph that keeps state, whose namespace ends in no task id."""
    inner = [task.state for task in state.tasks if task.state]
    kept = [s for s in inner if ":" not in s.config["configurable"]["checkpoint_ns"].split("|")[-1]]
    return any(task.result for task in state.tasks) or any(map(_has_finished_tasks, kept))


def allowed(case, seen, move=None):
    """`seen` as plain data, less the allowances. With `move`, it is that move's output."""
    seen = _each_dict(plain(seen), lambda found: [rule(case, found) for rule in _RULES])
    if not (move and "stream_mode" in move.options and isinstance(seen, list)):
        return seen
    if isinstance(case.plan, Workflow):
        seen = list(_workflow_chunks(seen, move.options))
    return sorted(seen, key=_canonical) if case.features.parallel else seen


def _canonical(value):
    if isinstance(value, dict):
        return repr(sorted((key, _canonical(item)) for key, item in value.items()))
    return repr(list(map(_canonical, value)) if isinstance(value, list | tuple) else value)


def _each_dict(value, change):
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            _each_dict(item, change)
        if isinstance(value, dict):
            change(value)
    return value


def parts_of(chunk, options):
    """The namespace, mode and data of a chunk of any shape."""
    if options.get("version") == "v2":
        return chunk["ns"], chunk["type"], chunk["data"]
    mode, has_ns = options["stream_mode"], options.get("subgraphs")
    if isinstance(mode, str):
        return (chunk[0], mode, chunk[1]) if has_ns else ((), mode, chunk)
    return chunk if has_ns else ((), *chunk)


def _workflow_chunks(chunks, options):
    for chunk in chunks:
        if isinstance(chunk, dict) and "raised" in chunk:
            yield chunk
            continue
        ns, mode, data = parts_of(chunk, options)
        event = data["payload"] if mode == "debug" else data
        if mode == "custom" and ns == (_ENTRYPOINT,):
            ns = ()  # LangGraph puts these of a @task's chunks, and no others, one level down.
        if mode == "values" and data is None:
            continue  # LangGraph shows this on resuming an entrypoint that has not yet returned.
        if mode in ("tasks", "debug") and event.get("interrupts") and event["name"][0] == "t":
            continue  # stepwell ends each @task that it has shown starting, also with a question.
        if mode == "updates" and options.get("version") == "v2" and "__interrupt__" in data:
            data = {} if "values" in options["stream_mode"] else data  # LangGraph empties it.
        yield ns, mode, data, isinstance(chunk, dict) and chunk.get("interrupts")


def _interrupts_come_in_any_order(case, found):
    for key in found.keys() & {"interrupts", "__interrupt__"}:
        found[key] = type(found[key])(sorted(found[key], key=_canonical))


def _tasks_after_an_edit_come_in_any_order(case, found):
    if "is" not in found and found.get("metadata", {}).get("source") in ("update", "fork"):
        found["next"].sort()
        found["tasks"].sort(key=_canonical)


def _a_task_that_went_on_shows_no_error(case, found):
    """LangGraph keeps the error of an earlier try."""
    if found.get("is") == "PregelTask" and found["result"] is not None:
        found["error"] = None


def _subgraph_state_has_its_own_class(case, found):
    """LangGraph gives a subgraph's v2 chunks the root's class, which may lack its keys."""
    if found.get("ns"):
        _each_dict(found["data"], _forget_class)


def _forget_class(found):
    if found.get("is", "").endswith(("Data", "Model")):
        del found["is"]
        if found.get("last") == "":
            del found["last"]


def _one_step_keys_may_linger(case, found):
    """Between steps LangGraph clears them at other moments. What nodes saw of them is in `log`."""
    if found.keys() >= {"log", "total", "tags"}:
        for key in _ONE_STEP_KEYS:
            found.pop(key, None)


def _configs_name_only_real_checkpoints(case, found):
    """LangGraph's also hold its saver, a level for each @task, and the map that a replay got."""
    found.pop("__pregel_checkpointer", None)
    if found.get("checkpoint_ns") == "":
        found.pop("checkpoint_map", None)
    if "metadata" in found and "config" in found:
        place = found["config"]["configurable"]
        if found["metadata"] is None:  # Not started, so either form of its namespace reads it.
            place["checkpoint_ns"] = place["checkpoint_ns"].replace(":ID", "")
        elif not place["checkpoint_ns"]:
            found["metadata"]["parents"] = {}
    for key in found.keys() & {"checkpoint_map", "parents"}:
        found[key].pop(_ENTRYPOINT, None)


def _saving_at_exit_links_and_ends_checkpoints(case, found):
    """LangGraph streams no parent, and leaves a subgraph that has finished looking paused."""
    if case.moves[0].options.get("durability") == "exit":
        found.pop("below", None)
        found.pop("state" if "is" in found else "parent_config", None)


def _a_replay_inside_forks_the_subgraph_too(case, found):
    """LangGraph runs the tasks of the old checkpoint again, and so changes it."""
    if any(move.kind == "replay_inside" for move in case.moves):
        found.pop("below", None)
        if found.get("is") == "PregelTask" and found["state"] and "values" in found["state"]:
            found["state"] = {key: found["state"][key] for key in ("values", "next", "interrupts")}


_RULES = (
    _a_replay_inside_forks_the_subgraph_too,
    _interrupts_come_in_any_order,
    _tasks_after_an_edit_come_in_any_order,
    _a_task_that_went_on_shows_no_error,
    _subgraph_state_has_its_own_class,
    _one_step_keys_may_linger,
    _configs_name_only_real_checkpoints,
    _saving_at_exit_links_and_ends_checkpoints,
)
