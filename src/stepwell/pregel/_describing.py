"""A compiled graph's picture and JSON schemas."""

from stepwell.pregel._base import Settings


class Describing(Settings):
    pass
