"""Random graphs and workflows as plain data, which either library can then build."""

from dataclasses import dataclass, field, replace

END = "__end__"
CHANNEL_KEYS = ("total", "tags", "topic", "brief", "any")


@dataclass
class Features:
    """What a random program may use."""

    parallel: bool = True
    questions: bool = False
    breakpoints: bool = False
    failures: bool = False
    depth: int = 0
    savers: tuple = (None, None, True, False)
    """The depth of subgraphs, and their `checkpointer`."""


@dataclass
class Step:
    """A node. It leaves by `edges`, and by one of `choices`, which its state picks."""

    name: str
    keys: list = field(default_factory=list)
    edges: list = field(default_factory=list)
    choices: list = field(default_factory=list)
    chooser: str = "router"
    sends: list = field(default_factory=list)
    back_to: str | None = None
    defer: bool = False
    overwrites: bool = False
    questions: int = 0
    fails: bool = False
    to_parent: list | None = None
    child: "Blueprint | Workflow | None" = None
    calls_child: bool = False


@dataclass
class Blueprint:
    state: str
    entries: list
    steps: list
    joins: list = field(default_factory=list)
    before: list = field(default_factory=list)
    after: list = field(default_factory=list)
    checkpointer: bool | None = None


@dataclass
class Workflow:
    """An entrypoint. It starts each batch's tasks together and waits for all of them."""

    name: str
    batches: list
    questions: int = 0
    saves: bool = False


def chance(rng, percent):
    return rng.randrange(100) < percent


def blueprint(rng, features, prefix="", depth=0, exits=()):
    """`exits` are the parent's nodes that a `Command.PARENT` may go to."""
    if depth and chance(rng, 50):
        features = replace(features, parallel=False)
    checkpointer = rng.choice(features.savers) if depth else None
    if checkpointer is False:  # It starts over when resumed. LangGraph would save its subgraphs.
        features = Features(features.parallel)
    count = rng.randint(1, 3 if depth else 5)
    # Names are not in the order of adding, since writes merge by name and tasks start by order.
    names = [prefix + letter for letter in rng.sample("abcde", count)]
    steps = [_step(rng, features, names, at, depth, exits) for at in range(count)]
    plan = Blueprint(rng.choice(["dict", "dict", "dataclass", "pydantic"]), names[:1], steps)
    if features.parallel and count > 1 and chance(rng, 35):
        plan.entries.append(rng.choice(names[1:]))
    if features.parallel and count > 2 and chance(rng, 40):
        *sources, target = sorted(rng.sample(names, 3), key=names.index)
        plan.joins.append((sources, target))
    if features.breakpoints and chance(rng, 50):
        rng.choice([plan.before, plan.after]).append(rng.choice(names))
    if any(step.sends for step in steps):
        _make_safe_for_sends(plan, features)
    plan.checkpointer = checkpointer
    return plan


def _make_safe_for_sends(plan, features):
    for step in plan.steps:
        step.defer = False  # LangGraph would start it beside the Sends; stepwell waits for them.
    for step in all_steps(plan) if features.parallel else ():
        if step.child and step.child.checkpointer:
            step.child.checkpointer = None  # With one state per thread it cannot run twice at once.


def _step(rng, features, names, at, depth, exits):
    name, later = names[at], names[at + 1 :]
    step = Step(name, defer=chance(rng, 10))
    _choose_exits(rng, features, step, later, names[: at + 1])
    if depth < features.depth and chance(rng, 40):
        onward = (
            later if features.parallel or not (step.edges or step.choices or step.sends) else ()
        )
        step.child = blueprint(rng, features, name, depth + 1, onward)
        step.calls_child = step.chooser == "command" or chance(rng, 30)
    if step.child is None or step.calls_child:
        is_alone = not (features.parallel or depth)
        keys = (*CHANNEL_KEYS, "last") if is_alone else CHANNEL_KEYS
        step.keys = (
            ["log", *rng.sample(keys, rng.randint(0, 2))] if depth or chance(rng, 90) else []
        )
        step.overwrites = is_alone and chance(rng, 10)
        _choose_stops(rng, features, step)
        if exits and not features.parallel and chance(rng, 25):
            step.fails = False
            step.to_parent = rng.sample(exits, rng.randint(0, 1))
    return step


def _choose_exits(rng, features, step, later, earlier):
    width = 2 if features.parallel else 1
    kind = rng.choice(["edges", "edges", "edges", "choices", "sends", "loop"])
    if kind == "loop" and chance(rng, 60):
        step.back_to, step.choices = rng.choice(earlier), later[:1] or [END]
    elif not later:
        return
    elif kind == "choices":
        step.choices = rng.sample([*later, END], 2)
    elif kind == "sends":
        step.sends = rng.choices(later, k=rng.randint(1, width))
    if not (step.choices or step.sends) or (features.parallel and chance(rng, 25)):
        step.edges = sorted({*later[:1], *rng.sample(later, min(len(later), width - 1))})
    if step.choices or step.sends:
        step.chooser = rng.choice(["router", "labels", "command"])


def _choose_stops(rng, features, step):
    if features.questions and chance(rng, 35):
        step.questions = rng.choice([1, 1, 2])
    step.fails = features.failures and chance(rng, 25)


def workflow(rng, features):
    batches = []
    for row in range(rng.randint(0, 3)):
        width = rng.randint(1, 3) if features.parallel else 1
        batches.append([Step(f"t{row}{column}") for column in range(width)])
        for step in batches[-1]:
            _choose_stops(rng, features, step)
            if features.depth and chance(rng, 25):
                step.child = blueprint(rng, features, step.name, 1)
    questions = rng.randint(0, 2) if features.questions else 0
    return Workflow("flow", batches, questions, saves=chance(rng, 50))


def all_steps(plan):
    own = plan.steps if isinstance(plan, Blueprint) else [s for b in plan.batches for s in b]
    for step in own:
        yield step
        if step.child:
            yield from all_steps(step.child)
