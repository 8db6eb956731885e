"""The command that serves the inspector."""

from __future__ import annotations

import os
import secrets
import socket
from typing import Any

import click

from stepwell._cli.databases import Location, database_argument
from stepwell._cli.loading import load_graph
from stepwell._cli.steering import run_options
from stepwell._cli.terminal import say


@click.command("ui")
@database_argument
@click.option(
    "--graph",
    "graph_names",
    multiple=True,
    metavar="MODULE:ATTRIBUTE",
    help="Allow answers, edits and replays with this graph. May be repeated.",
)
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="Default: a free one.")
@click.option("--open", "opens_browser", is_flag=True, help="Open the page in a browser.")
@run_options
def command(
    database: Location,
    graph_names: tuple[str, ...],
    port: int,
    opens_browser: bool,
    config: Any,
    context: Any,
) -> None:
    """Serve the inspector on this machine. Read-only without --graph."""
    try:
        import uvicorn

        from stepwell._inspector.app import create_app
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] not in ("uvicorn", "starlette"):
            raise
        raise click.ClickException("The inspector needs: pip install 'stepwell[ui]'") from None
    from stepwell._operating.steering import Steering

    saver = database.open("write" if graph_names else "read")
    graphs = [load_graph(name).copy({"checkpointer": saver}) for name in graph_names]
    steering = Steering(graphs, config, context) if graphs else None
    # A connection string may hold a password, so it is not shown.
    title = "PostgreSQL" if database.is_postgres else os.path.basename(database.target)
    token = secrets.token_urlsafe(24)
    app = create_app(saver.backend, steering, token, title)
    with _listen(port) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/#token={token}"
        say(f"Inspector{'' if steering else ' (read-only)'}: {url}")
        if opens_browser:
            click.launch(url)
        settings = uvicorn.Config(app, log_level="warning", ws="none", proxy_headers=False)
        uvicorn.Server(settings).run([listener])


def _listen(port: int) -> socket.socket:
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        reason = os.strerror(error.errno or 0)
        raise click.ClickException(f"Cannot listen on port {port}: {reason}.") from None
    # Connections inherit this. Without it each response waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
