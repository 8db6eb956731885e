import subprocess
import sys
from pathlib import Path

from importlinter.cli import lint_imports

HEAVY = {"asyncio", "langchain_core", "langgraph", "numpy", "psycopg", "pydantic"}


def test_imports_point_only_to_earlier_layers():
    settings = Path(__file__).parent.parent / "pyproject.toml"
    assert lint_imports(str(settings), no_cache=True) == 0


def test_a_graph_on_sqlite_loads_no_heavy_package():
    program = """
import sys
from stepwell.checkpoint.sqlite import SqliteSaver
from stepwell.graph import START, StateGraph
from stepwell.types import Command, interrupt

with SqliteSaver.from_conn_string(":memory:") as saver:
    graph = StateGraph(dict).add_node("ask", interrupt).add_edge(START, "ask").compile(saver)
    config = {"configurable": {"thread_id": "1"}}
    graph.invoke({}, config)
    assert list(graph.stream(Command(resume=1), config)) == [{"ask": 1}]
print(*sys.modules)
"""
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "stepwell.graph" in loaded and not HEAVY.intersection(loaded)
