from stepwell.channels.base import SingleWrite


class LastValue(SingleWrite):
    """A plain key: it keeps the last value written, and takes one write per step."""
