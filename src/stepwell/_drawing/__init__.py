"""Pictures and JSON schemas of compiled graphs. Nothing here is imported until one is asked for."""
