"""Stand-ins: see `stepwell.stream`."""

from stepwell.stream import StreamChannel

__all__ = ["StreamChannel"]
