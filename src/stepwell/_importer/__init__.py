"""Copies threads and Store items out of a LangGraph database. See docs/importing.md."""
