"""The command line and the inspector on a large database.

    python bench/tools.py [--threads 100000] [--steps 10000] [--database PATH_OR_URL]

Commands are timed as whole processes, requests over loopback, and pages in headless Chromium.
A database that is given is filled unless an earlier run did that.
"""

import argparse
import asyncio
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from typing import Annotated, TypedDict

import httpx

from stepwell.checkpoint.postgres import PostgresSaver
from stepwell.checkpoint.sqlite import SqliteSaver
from stepwell.graph import END, START, StateGraph, add_messages
from stepwell.types import interrupt

STEPWELL = [sys.executable, "-m", "stepwell"]
LONG = "long"


class Ticket(TypedDict):
    number: int
    text: str


class Chat(TypedDict):
    messages: Annotated[list, add_messages]


async def handle(state):
    if state["number"] % 10 == 0:
        interrupt("Approve?")
    return {"text": state["text"] + " handled"}


def fill(database, threads, steps):
    """Short threads, a tenth of them waiting, and one conversation that gains a message a step."""
    opener = PostgresSaver if "://" in database or "dbname=" in database else SqliteSaver
    with opener(database) as saver:
        if saver.get(config(LONG)):
            return
        tickets = StateGraph(Ticket).add_node(handle).add_edge(START, "handle").compile(saver)
        for first in range(0, threads, 500):
            numbers = range(first, min(first + 500, threads))
            inputs = [{"number": number, "text": "My order is late. " * 5} for number in numbers]
            asyncio.run(tickets.abatch(inputs, [config(f"ticket-{n}") for n in numbers]))
        chat = StateGraph(Chat).add_node("say", say).add_edge(START, "say")
        chat.add_conditional_edges("say", lambda s: "say" if len(s["messages"]) < steps else END)
        chat.compile(saver).invoke({"messages": []}, config(LONG) | {"recursion_limit": 2 * steps})


def say(state):
    number = len(state["messages"])
    return {"messages": [("ai" if number % 2 else "user", f"Message {number}. " + "word " * 20)]}


def config(thread_id):
    return {"configurable": {"thread_id": thread_id}}


def row(group, name, work, repeats=5):
    seconds = []
    for turn in range(repeats):
        started = time.perf_counter()
        work(turn)
        seconds.append(time.perf_counter() - started)
    return {"group": group, "name": name, "ms": round(statistics.median(seconds) * 1000, 1)}


def command_rows(database):
    for line, repeats in (
        ("threads", 5),
        ("threads --status interrupted", 5),
        ("threads --search ticket-7", 5),
        ("threads --json", 3),
        (f"show {LONG}", 3),
        (f"show {LONG} --at 3", 3),
        (f"history {LONG} --limit 0", 3),
        (f"diff {LONG}", 3),
        ("stats", 3),
        ("export --latest", 1),
        ("verify", 1),
    ):
        name, *rest = line.split()

        def run(_, command=(*STEPWELL, name, database, *rest)):
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)

        yield row("command", line, run, repeats)


@contextmanager
def inspector(database):
    with subprocess.Popen([*STEPWELL, "ui", database], stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().split()[-1]
        finally:
            server.terminate()


def request_rows(url):
    base, token = url.split("#token=")
    headers = {"authorization": f"Bearer {token}"}
    with httpx.Client(base_url=f"{base}api/", headers=headers, trust_env=False) as client:

        def get(path):
            return client.get(path).raise_for_status()

        ids = [step["checkpoint_id"] for step in get(f"history?thread={LONG}").json()]
        paths = {
            "counts by status": "overview",
            "a page of threads": "threads",
            "a search that matches nothing": "threads?search=absent",
            "the inbox": "threads?waiting=yes",
            "the newest 100 steps": f"history?thread={LONG}&limit=100",
            "every step": f"history?thread={LONG}",
        }
        for name, path in paths.items():
            yield row("request", name, lambda _, path=path: get(path))
        step = f"step?thread={LONG}&at="
        yield row("request", "a late step", lambda turn: get(step + ids[3 * turn]))


def page_rows(url):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)
        page = browser.new_page()

        def visit(address, selector):
            page.goto("about:blank")
            page.goto(address)
            wait(selector)

        def wait(selector):
            page.wait_for_function("css => document.querySelector(css)", arg=selector)

        def step_back(_):
            page.evaluate("document.querySelector('.message').classList.add('stale')")
            page.keyboard.press("j")
            wait(".detail:not(:has(.stale))")

        thread = url.split("#")[0] + f"#/thread?id={LONG}"
        yield row("page", "open the thread list", lambda _: visit(url, "table.threads"))
        yield row("page", "open the long thread", lambda _: visit(thread, ".message"))
        yield row("page", "go back one step", step_back, 9)


def rows(database, threads=100_000, steps=10_000):
    fill(database, threads, steps)
    yield from command_rows(database)
    with inspector(database) as url:
        yield from request_rows(url)
        if shutil.which("chromium"):
            yield from page_rows(url)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=100_000)
    parser.add_argument("--steps", type=int, default=10_000)
    parser.add_argument("--database", help="default: a temporary SQLite file")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        database = options.database or f"{folder}/threads.db"
        for each in rows(database, options.threads, options.steps):
            print(f"{each['group']:9}{each['name']:34}{each['ms']:10,.1f} ms", flush=True)


if __name__ == "__main__":
    main()
