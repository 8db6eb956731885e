"""What `import langgraph` finds in a child spawned by a process that has replaced LangGraph."""

import sys

import stepwell
from stepwell._alias import replace_langgraph

if __name__ == "langgraph":
    del sys.modules[__name__]
    replace_langgraph()
    sys.modules[__name__] = stepwell
