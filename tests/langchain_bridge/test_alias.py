import subprocess
import sys
from pathlib import Path

import pytest

RUN = ("-m", "stepwell", "run")


def python(*arguments, cwd=None):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, cwd=cwd)


def last_error(program):
    return python("-c", program).stderr.splitlines()[-1]


def test_create_agent_and_its_middleware_print_what_they_print_on_langgraph():
    program = Path(__file__).with_name("agent_with_middleware.py")
    ours, theirs = python(*RUN, program, "stepwell"), python(program, "langgraph")
    assert (ours.returncode, theirs.returncode) == (0, 0), ours.stderr + theirs.stderr
    assert ours.stdout.splitlines() == theirs.stdout.splitlines()


def test_each_middleware_pauses_and_resumes_in_a_new_process_as_on_langgraph(tmp_path_factory):
    program = Path(__file__).with_name("middleware_across_processes.py")
    folders = [tmp_path_factory.mktemp(name) for name in ("ours", "theirs")]
    for phase in ("pause", "resume"):
        ours, theirs = python(*RUN, program, phase, folders[0]), python(program, phase, folders[1])
        assert (ours.returncode, theirs.returncode) == (0, 0), ours.stderr + theirs.stderr
        assert ours.stdout.splitlines() == theirs.stdout.splitlines()
        assert ("paying" in ours.stdout) == (phase == "resume")


@pytest.mark.parametrize("target", [["app.py"], ["-m", "app"]])
def test_a_program_gets_its_arguments_its_siblings_and_its_exit_code(tmp_path, target):
    (tmp_path / "sibling.py").write_text("import langgraph.graph.state as state")
    (tmp_path / "app.py").write_text(
        "import sys, sibling, stepwell.graph.state as own\n"
        "print(__name__, sys.argv[1:], sibling.state is own, own.__spec__.name)\n"
        "sys.exit(3)"
    )
    done = python(*RUN, *target, "-m", "--help", cwd=tmp_path)
    assert done.stdout == "__main__ ['-m', '--help'] True stepwell.graph.state\n"
    assert done.returncode == 3


def test_a_spawned_child_gets_stepwell_too(tmp_path):
    (tmp_path / "app.py").write_text(
        "import multiprocessing\n"
        "from langgraph.graph import StateGraph\n"
        "def report(): print(StateGraph.__module__)\n"
        "if __name__ == '__main__':\n"
        "    multiprocessing.get_context('spawn').Process(target=report).start()"
    )
    assert python(*RUN, tmp_path / "app.py").stdout == "stepwell.graph.state\n"


def test_it_is_too_late_once_langgraph_is_imported():
    error = last_error("import langgraph.constants, stepwell; stepwell.replace_langgraph()")
    assert "LangGraph is already imported" in error


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("import langgraph.pregel._loop", "langgraph.pregel._loop has no counterpart in stepwell"),
        ("from langgraph.pregel.remote import RemoteGraph as G; G('a')", "no RemoteGraph. Add"),
        ("from langgraph.graph.ui import push_ui_message as p; p()", "get_stream_writer"),
    ],
)
def test_what_is_left_out_never_comes_from_the_real_package(statement, expected):
    twice = "import stepwell; stepwell.replace_langgraph(); stepwell.replace_langgraph()"
    assert expected in last_error(f"{twice}\n{statement}")


def test_a_missing_script_is_named():
    done = python(*RUN, "absent.py")
    assert done.returncode != 0
    assert "absent.py" in done.stderr
    assert "Traceback" not in done.stderr
