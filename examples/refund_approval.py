"""A refund waits for a person. Its process is killed, and another one finishes the job."""

import subprocess
import sys
import tempfile
from typing import TypedDict

from stepwell.checkpoint.sqlite import SqliteSaver
from stepwell.graph import END, START, StateGraph
from stepwell.types import Command, interrupt

THREAD = {"configurable": {"thread_id": "order-1042"}}


class Refund(TypedDict, total=False):
    amount: int
    approved: bool
    status: str


def review(refund: Refund) -> Refund:
    if refund["amount"] <= 50:
        return {"approved": True}
    return {"approved": interrupt(f"Refund {refund['amount']} EUR?")}


def pay(refund: Refund) -> Refund:
    return {"status": f"paid {refund['amount']} EUR"}


builder = StateGraph(Refund).add_node(review).add_node(pay).add_edge(START, "review")
builder.add_conditional_edges("review", lambda refund: "pay" if refund["approved"] else END)


def ask_and_linger(database: str) -> None:
    with SqliteSaver.from_conn_string(database) as saver:
        paused = builder.compile(checkpointer=saver).invoke({"amount": 120}, THREAD)
        print(paused["__interrupt__"][0].value, flush=True)
        sys.stdin.read()


def approve_and_look_back(database: str) -> None:
    with SqliteSaver.from_conn_string(database) as saver:
        graph = builder.compile(checkpointer=saver)
        print("2. Another process approves:", graph.invoke(Command(resume=True), THREAD))

        print("3. The thread's history:")
        history = list(graph.get_state_history(THREAD))
        for snapshot in reversed(history):
            step, due = snapshot.metadata["step"], ", ".join(snapshot.next) or "-"
            print(f"   step {step:2}  next: {due:10} {snapshot.values}")

        before_review = next(snapshot for snapshot in history if snapshot.next == ("review",))
        fork = graph.update_state(before_review.config, {"amount": 40})
        print("4. A fork from before the review, with 40 EUR:", graph.invoke(None, fork))


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        database = f"{folder}/refunds.db"
        command = [sys.executable, __file__, database]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(command, text=True, **pipes) as first:
            question = first.stdout.readline().strip()
            first.kill()
        print(f"1. Process {first.pid} asked {question!r} and was killed.")
        approve_and_look_back(database)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        ask_and_linger(sys.argv[1])
    else:
        main()
