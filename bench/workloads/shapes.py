"""Graph shapes that several workloads use."""

from langgraph.graph import END, START, StateGraph


def cycle(rig, schema, step, is_done):
    """One node that runs again and again."""
    builder = StateGraph(schema).add_node("step", rig.node(step)).add_edge(START, "step")
    router = rig.node(lambda state: END if is_done(state) else "step")
    return builder.add_conditional_edges("step", router, ["step", END])


def line(rig, schema, **nodes):
    """Nodes that run one after the other. Subgraphs and runnables are added as they are."""
    builder, previous = StateGraph(schema), START
    for name, node in nodes.items():
        builder.add_node(name, node if hasattr(node, "invoke") else rig.node(node))
        builder.add_edge(previous, name)
        previous = name
    return builder
