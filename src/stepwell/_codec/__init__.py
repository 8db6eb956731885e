"""Values to bytes and back, exactly, without running code that the bytes choose."""

from stepwell._codec.codec import Codec
from stepwell._codec.describing import describe
from stepwell._codec.kinds import register_type
from stepwell._codec.tracking import Tracker
from stepwell._codec.wire import IMMUTABLE, pack, unpack

__all__ = ["IMMUTABLE", "Codec", "Tracker", "describe", "pack", "register_type", "unpack"]
