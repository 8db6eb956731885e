"""Playing one script on both libraries."""

from dataclasses import dataclass, replace

from .allowances import allowed, differs_by_guarantee, durabilities, nodes_to_edit_as
from .blueprints import Features, all_steps, blueprint, chance, workflow
from .scripts import Player, script


@dataclass
class Case:
    plan: object
    moves: list
    is_async: bool
    features: Features
    has_saver: bool = True


def cases(kinds, make=blueprint, *, has_saver=True, durability=None, is_async=None, **may_use):
    """A maker of random cases, whose moves are of the given kinds."""

    def case(rng):
        features = Features(**{"parallel": chance(rng, 50)} | may_use)
        plan = make(rng, features)
        wanted = [durability] if durability or not has_saver else [None, "async", "sync"]
        chosen = rng.choice(durabilities(plan, wanted))
        moves = script(rng, kinds.split(), nodes_to_edit_as(plan, features), chosen)
        # At exit LangGraph forgets a finished subgraph, and runs it again for its caller's answer.
        # After a replay inside one, stepwell keeps the answers that its caller was given.
        for step in all_steps(plan) if durability or "replay_inside" in kinds else ():
            step.questions *= step.child is None
        for step in all_steps(plan) if "edit_inside" in kinds else ():
            step.defer = False  # See `nodes_to_edit_as`.
        for move in moves if "replay_inside" in kinds else ():
            move.options["stream_mode"] = ["values", "updates", "custom", "tasks"]
        return Case(plan, moves, chance(rng, 50) and is_async is None, features, has_saver)

    return case


_STATELESS = (None, False)
CASES = {
    "no_saver": cases("input", has_saver=False, depth=2, questions=True),
    "turns": cases("input"),
    "questions": cases("resume resume resume retry input", questions=True),
    "bare_answers": cases("answer", questions=True, depth=1),
    "breakpoints": cases("resume resume input", breakpoints=True),
    "failures": cases("retry", failures=True, parallel=False, depth=1),
    # Under asyncio, LangGraph loses the routing of a sibling that a failure cancels.
    "parallel_failures": cases("finish", failures=True, parallel=True, depth=1, is_async=False),
    "edits": cases("edit resume", breakpoints=True),
    "travel": cases("replay fork resume", questions=True),
    "subgraphs": cases("input", depth=2),
    "subgraph_questions": cases("resume", depth=2, questions=True),
    # On a resume, LangGraph skips a later call of a nested subgraph that keeps state.
    "subgraph_breakpoints": cases("resume", depth=2, breakpoints=True, savers=_STATELESS),
    "subgraph_replays": cases("replay resume", depth=2, questions=True),
    # After a fork, LangGraph shows a subgraph that keeps state as it is on the other branch.
    "subgraph_forks": cases("fork resume", depth=2, questions=True, savers=_STATELESS),
    "travel_inside": cases("replay_inside resume", depth=2, questions=True, parallel=False),
    "edits_inside": cases(
        "edit_inside resume", depth=2, breakpoints=True, parallel=False, savers=(None,)
    ),
    "exit": cases("resume resume input", durability="exit", depth=1, questions=True),
    # On a resume, LangGraph also skips a later @task's call of a subgraph that keeps state.
    "workflows": cases(
        "resume resume input", workflow, depth=1, questions=True, parallel=False, savers=_STATELESS
    ),
    "parallel_workflows": cases("input", workflow, depth=1, parallel=True),
    "workflow_travel": cases("resume replay", workflow, questions=True, parallel=False),
    "workflow_failures": cases("retry", workflow, failures=True, parallel=False),
}


def transcripts(case):
    """After each move: its number, what was looked at, and what either library showed."""
    players = [
        Player(name, case.plan, case.is_async, case.has_saver) for name in ("langgraph", "stepwell")
    ]
    for at, move in enumerate(case.moves):
        if case.has_saver and differs_by_guarantee(case, move, players[1]):
            move = replace(move, kind="resume")
        outputs = [allowed(case, player.play(move), move) for player in players]
        if case.features.parallel and case.features.failures and move.kind != "finish":
            continue  # Which siblings finish before a failure stops them is a matter of timing.
        yield at, "output", *outputs
        if case.has_saver:
            yield at, "state", *(allowed(case, player.state()) for player in players)
            yield at, "history", *(allowed(case, player.histories()) for player in players)
