"""Runs compiled graphs. Knows no backend.

The engine is written once, as coroutines. Whatever may wait goes through a driver: the asyncio
driver really suspends, while the blocking driver blocks and returns, so its coroutines run to their
end with no event loop.
"""
