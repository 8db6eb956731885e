"""Stand-ins: see `stepwell.stream`."""

from stepwell.stream import ProtocolEvent, StreamTransformer

__all__ = ["ProtocolEvent", "StreamTransformer"]
