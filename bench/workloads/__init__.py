"""The programs that are timed.

Each is a coroutine function of a `Rig` and a size, and returns plain data that must be equal for
every contender. They import `langgraph`, which stepwell replaces in its own processes, so both
libraries run the very same code.
"""
