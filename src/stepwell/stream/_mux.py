"""Stand-ins: see `stepwell.stream`."""

from stepwell.stream import StreamMux, TransformerFactory

__all__ = ["StreamMux", "TransformerFactory"]
