import asyncio
import base64
import operator
import re
import subprocess
import sys
import threading
import typing
from collections import Counter
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib import import_module
from typing import Annotated, Literal

import pydantic
import pytest
from langchain_core.runnables import RunnableLambda
from langchain_core.runnables.graph import CurveStyle, NodeStyles
from typing_extensions import TypedDict

from stepwell.graph import END, START, StateGraph

from .blueprints import Features, all_steps, blueprint
from .building import Program, library
from .seeds import seeded

LIBRARIES = ("langgraph", "stepwell")


class State(TypedDict):
    log: Annotated[list[str], operator.add]


@dataclass
class Data:
    count: int
    note: str | None
    log: Annotated[list[str], operator.add] = field(default_factory=list)


class Model(pydantic.BaseModel):
    count: int = pydantic.Field(1, description="How many")


def idle(state):
    return None


def chain(nodes, state=State, context=None, lib="stepwell", **options):
    builder = library(lib).graph.StateGraph(state, context).add_sequence(list(nodes.items()))
    return builder.add_edge(START, next(iter(nodes))).compile(**options)


def review(lib):
    def draft(state) -> library(lib).types.Command[Literal["check é", "__end__"]]: ...

    inner = chain({"spell": idle, "deep": chain({"p": idle, "q": idle}, lib=lib)}, lib=lib)
    builder = library(lib).graph.StateGraph(State)
    builder.add_node(draft, metadata={"team": "docs"}, error_handler=idle)
    builder.add_node("check é", idle, destinations={"proof": "one two three four", "draft": "redo"})
    builder.add_node("proof", inner).add_node("send", idle, defer=True)
    builder.add_edge(START, "draft")
    builder.add_conditional_edges("proof", idle, {True: "send", False: "proof"})
    return builder.compile(interrupt_before=["send"], interrupt_after=["send", "draft"])


@pytest.mark.parametrize("xray", [False, 1, True])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"with_styles": False},
        {"curve_style": CurveStyle.BASIS, "node_colors": NodeStyles(first="fill:red")},
        {"wrap_label_n_words": 3, "frontmatter_config": {"title": "a: b", "config": {"x": "y"}}},
    ],
)
def test_mermaid_is_langgraphs(xray, options):
    theirs, ours = (review(lib).get_graph(xray=xray) for lib in LIBRARIES)
    assert ours.draw_mermaid(**options) == theirs.draw_mermaid(**options)
    assert ours.to_json()["edges"] == theirs.to_json()["edges"]
    assert [node["id"] for node in ours.to_json()["nodes"]] == list(theirs.nodes)


@seeded(100)
def test_random_graphs_are_drawn_as_langgraph_draws_them(rng):
    plan = blueprint(rng, Features(breakpoints=True, depth=2, savers=(None, True)))
    for step in all_steps(plan):
        step.defer = False  # LangGraph would add edges that the graph does not have.
        step.edges = [] if step.choices else step.edges  # It fails on two edges between two nodes.
    for graph in filter(None, [plan, *(step.child for step in all_steps(plan))]):
        graph.joins = []  # Beside a labelled edge to the same node, it would drop the label.
    theirs, ours = (Program(lib, plan).graph.get_graph(xray=True) for lib in LIBRARIES)
    assert (list(ours.nodes), ours.to_json()["edges"]) == (
        list(theirs.nodes),
        theirs.to_json()["edges"],
    )
    drawn, expected = ours.draw_mermaid(), theirs.draw_mermaid()
    assert nodes_and_edges_in(drawn) == (len(ours.nodes), len(ours.edges))
    if nodes_and_edges_in(expected) == nodes_and_edges_in(drawn):
        assert drawn == expected
    else:  # LangGraph leaves out parts of a box that has no edge between two nodes of its own.
        assert Counter(expected.splitlines()) < Counter(drawn.splitlines())


def nodes_and_edges_in(text):
    return tuple(len(re.findall(line, text, re.M)) for line in (r"^\t[\w\\]+\(", r"^\t.*;$"))


def test_a_nested_subgraph_of_one_node_gets_its_box_and_label():
    graph = chain({"outer": chain({"inner": chain({"only": idle})})})
    box = "\tsubgraph outer\n\tsubgraph inner\n\touter\\3ainner\\3aonly(only)\n\tend\n\tend\n"
    assert box in graph.get_graph(xray=True).draw_mermaid()


@pytest.mark.parametrize("xray", [False, True])
def test_an_entrypoint_is_drawn_as_langgraph_draws_it(xray):
    def draw(lib):
        inner = chain({"p": idle, "q": idle}, lib=lib)

        @library(lib).func.entrypoint()
        def flow(input):
            return inner.invoke(input)

        return asyncio.run(flow.aget_graph(xray=xray)).draw_mermaid()

    assert draw("stepwell") == draw("langgraph")


def test_names_and_labels_stay_text():
    text = '<img src=x>")] --> x .-> y;\nclick x "%%{init}%% ``` $$ &#60'
    builder = StateGraph(State).add_node(text, chain({text: idle, "b": idle}))
    builder.add_node("note", idle, metadata={text: text})
    builder.add_conditional_edges(START, idle, {text: text, "other": "note"})
    for xray in (False, True):
        drawn = builder.compile().get_graph(xray=xray).draw_mermaid()
        assert "#60;img src=x#62;" in drawn
        for markup in ("<img", '"', "%%", "`", "$", "--> x", ".-> y", "\nclick", "&#60"):
            assert markup not in drawn


def test_subgraphs_of_one_name_get_a_box_each():
    middle = chain({"same": chain({"p": idle, "q": idle}), "last": idle})
    lines = chain({"a": middle, "b": middle}).get_graph(xray=True).draw_mermaid().splitlines()
    boxes = [line.split()[1] for line in lines if line.startswith("\tsubgraph")]
    assert boxes == ["a", "same", "b", "b\\3asame[same]"]


def test_a_graph_that_calls_itself_is_not_opened_for_ever():
    graph = chain({"again": lambda state: graph.invoke(state)})
    assert list(graph.get_graph(xray=True).nodes) == [START, "again", END]


def test_a_graph_is_drawn_inside_a_langchain_sequence():
    drawn = (RunnableLambda(idle) | chain({"a": idle, "b": idle})).get_graph()
    assert ("a", "b") in [(edge.source, edge.target) for edge in drawn.edges]
    assert "a --> b" in drawn.draw_mermaid()


def test_langchain_gets_the_same_picture():
    drawn = review("stepwell").get_graph()
    assert drawn.to_langchain().draw_mermaid() == drawn.draw_mermaid()


def test_the_png_is_rendered_from_the_escaped_text():
    class Renderer(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(base64.b64decode(self.path.removeprefix("/img/").partition("?")[0]))

    drawn = chain({"<b>": idle}).get_graph()
    with HTTPServer(("127.0.0.1", 0), Renderer) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        image = drawn.draw_mermaid_png(base_url=url, curve_style="step", proxies={"http": ""})
    assert image.decode() == drawn.draw_mermaid(curve_style="step")


def test_a_notebook_display_needs_neither_langchain_nor_a_network():
    code = """
import sys
sys.modules.update(dict.fromkeys(["langchain_core", "pydantic", "socket"]))
from stepwell.graph import StateGraph
graph = StateGraph(dict).add_node("a", print).set_entry_point("a").compile()
assert "stepwell._drawing" not in sys.modules
print(graph._repr_mimebundle_(include=None)["text/vnd.mermaid"])
"""
    assert "__start__ --> a;" in subprocess.check_output([sys.executable, "-c", code], text=True)


def schemas_of(graph):
    models = (graph.get_input_schema(), graph.get_output_schema())
    given = (graph.get_input_jsonschema(), graph.get_output_jsonschema())
    made = [model.model_json_schema() for model in models]
    return [*given, *made, graph.get_context_jsonschema(), graph.InputType]


@pytest.mark.parametrize("state", [State, Data, Model, dict, Annotated[list[int], operator.add]])
def test_a_graphs_schemas_are_langgraphs(state):
    theirs, ours = (chain({"a": idle}, state, Data, lib, name="Named") for lib in LIBRARIES)
    assert schemas_of(ours) == schemas_of(theirs)
    assert ours.OutputType is state


def test_an_entrypoints_schemas_are_langgraphs():
    def build(lib):
        entrypoint = import_module(f"{lib}.func").entrypoint

        @entrypoint()
        def flow(count: int) -> entrypoint.final[list[str], int]: ...

        return flow

    assert schemas_of(build("stepwell")) == schemas_of(build("langgraph"))
    assert build("stepwell").OutputType == list[str]


def test_the_standard_librarys_typed_dict_has_a_schema():
    class Loose(typing.TypedDict, total=False):
        name: typing.Required[str]
        age: int

    schema = chain({"a": idle}, Loose).get_input_jsonschema()
    assert (list(schema["properties"]), schema["required"]) == (["name", "age"], ["name"])
