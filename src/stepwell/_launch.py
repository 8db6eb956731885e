"""Run an unmodified LangGraph program on stepwell."""

from __future__ import annotations

import os
import runpy
import sys
from collections.abc import Sequence

from stepwell._alias import replace_langgraph

USAGE = """\
usage: stepwell run SCRIPT [ARGS...]
       stepwell run -m MODULE [ARGS...]

Run a Python program with every import of langgraph answered by stepwell."""


def launch(arguments: Sequence[str]) -> None:
    """Do what `python ARGUMENTS` does. All that follows the script or module is the program's."""
    match arguments:
        case ["-h" | "--help", *_]:
            print(USAGE)
        case ["-m", module, *rest]:
            _enter(os.getcwd(), [module, *rest])
            runpy.run_module(module, run_name="__main__", alter_sys=True)
        case [script, *_] if not script.startswith("-"):
            if not os.path.exists(script):
                sys.exit(f"stepwell run: there is no file {script!r}")
            _enter(os.path.dirname(os.path.realpath(script)), arguments)
            runpy.run_path(os.path.abspath(script), run_name="__main__")
        case _:
            sys.exit(USAGE)


def _enter(folder: str, argv: Sequence[str]) -> None:
    """Give the program the arguments and the import path that Python would."""
    sys.argv[:] = argv
    if not sys.flags.safe_path:
        sys.path[0] = folder
    replace_langgraph()
