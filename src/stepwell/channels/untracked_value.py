from stepwell.channels.base import SingleWrite


class UntrackedValue(SingleWrite):
    """Holds a value for this run only. It is never saved and never copied."""

    tracked = False
