from stepwell.channels.base import SingleWrite


class EphemeralValue(SingleWrite):
    """Holds a value only for the step after it was written."""

    transient = True
