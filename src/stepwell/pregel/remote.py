"""The client of the hosted server, which stepwell leaves out."""

from stepwell._internal._left_out import left_out

RemoteGraph = left_out(
    "RemoteGraph", "Add the compiled graph as a node, or call your own service from a node."
)


class RemoteException(Exception):
    """Never raised; here for programs that name it in an `except` clause."""
