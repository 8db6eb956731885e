"""Private names that the `langchain` package imports, and helpers for the familiar surface."""
