"""Durable, stateful agent graphs."""

__version__ = "0.1.0"
