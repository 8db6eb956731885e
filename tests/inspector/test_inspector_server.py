"""The server, as a process on loopback."""

import asyncio
from contextlib import contextmanager

import httpx
import pytest
from refunds_app import config, orders, populate
from tools_kit import GRAPH, call, inspector, open_saver


@contextmanager
def client_of(*arguments):
    with inspector(*arguments) as url:
        base, token = url.split("#token=")
        headers = {"authorization": f"Bearer {token}"}
        with httpx.Client(base_url=f"{base}api/", headers=headers, trust_env=False) as client:
            yield client


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def db(request, tmp_path_factory):
    if request.param == "sqlite":
        yield str(tmp_path_factory.mktemp("inspector") / "threads.db")
    else:
        with request.getfixturevalue("postgres_server").database() as dsn:
            yield dsn


@pytest.fixture(scope="module")
def app(db):
    with open_saver(db) as saver:
        yield populate(saver)


@pytest.fixture(scope="module")
def client(db, app):
    with client_of(db, *GRAPH, "--graph", "refunds_app:orders") as client:
        yield client


def get(client, name, **params):
    return client.get(name, params=params).raise_for_status().json()


def test_data_needs_the_token(client):
    for given in ("", "Bearer", "Bearer wrong", client.headers["authorization"] + "x"):
        for response in (
            client.get("threads", headers={"authorization": given}),
            client.post("run", json={"thread": "failed"}, headers={"authorization": given}),
        ):
            assert response.status_code == 401


def test_other_hosts_and_origins_are_refused(client):
    for headers in (
        {"host": "example.test"},
        {"host": "localhost.example.test"},
        {"origin": "http://example.test"},
        {"origin": "http://127.0.0.1:1"},
        {"origin": "null"},
    ):
        assert client.get("threads", headers=headers).status_code == 403
        assert client.get(client.base_url.join("/"), headers=headers).status_code == 403
    tunnel = {"host": "localhost:9000", "origin": "http://localhost:9000"}
    assert client.get("threads", headers=tunnel).status_code == 200


def test_the_page_may_load_nothing_from_elsewhere(client):
    policy = client.get(client.base_url.join("/")).headers["content-security-policy"]
    assert "default-src 'none'" in policy
    assert client.base_url.host == "127.0.0.1"


def test_without_a_graph_nothing_can_be_written(db, client):
    with client_of(db) as reader:
        assert reader.headers["authorization"] != client.headers["authorization"]
        assert get(reader, "overview")["graphs"] == []
        assert get(reader, "step", thread="waiting")["tasks"][0]["status"] == "paused"
        for name in ("answer", "run", "edit"):
            assert reader.post(name, json={"thread": "failed"}).status_code == 404


def test_a_port_in_use_is_one_line(db, client):
    result = call("ui", db, "--port", str(client.base_url.port))
    assert (result.exit_code, len(result.stderr.splitlines())) == (1, 1)
    assert "in use" in result.stderr


def test_pages_hold_each_thread_once(client, app):
    names = {f"copy {number}" for number in range(70)}
    for name in names:
        app.checkpointer.copy_thread("paid", name)
    first = get(client, "threads", search="copy")
    second = get(client, "threads", search="copy", after=first["next"])
    assert (len(first["threads"]), len(second["threads"]), second["next"]) == (50, 20, None)
    assert {each["thread_id"] for each in first["threads"] + second["threads"]} == names


def test_a_long_list_comes_by_its_tail(client, app):
    log = [str(number) for number in range(250)]
    app.invoke({"amount": 1, "log": log}, config("wordy"))
    step = get(client, "step", thread="wordy")
    assert (step["state"][1]["skipped"], step["state"][1]["value"][-1]) == (152, "paid 1")
    assert step["changes"] == [{"path": ["log", 251], "new": "paid 1"}]
    assert get(client, "value", thread="wordy", at=step["checkpoint_id"], key="log")[:250] == log


def test_an_answer_counts_once(client, app):
    asked = app.invoke({"amount": 200}, config("once", thread_owner="acme"))["__interrupt__"][0]
    body = {"thread": "once", "question": asked.id, "answer": "2"}
    assert client.post("answer", json=body | {"answer": "1.0"}).json() == {"running": False}
    assert client.post("answer", json=body).status_code == 409
    assert app.get_state(config("once", thread_owner="acme")).values["log"][1] == "verdict 1.0"


def test_an_edit_replaces_and_an_update_merges(client, app):
    asked = app.invoke({"amount": 200}, config("edited"))["__interrupt__"]
    for key, text, log in (("log", '["new"]', ["new"]), ("", '{"log": ["x"]}', ["new", "x"])):
        at = get(client, "step", thread="edited")["checkpoint_id"]
        body = {"thread": "edited", "at": at, "key": key, "text": text}
        client.post("edit", json=body).raise_for_status()
        state = app.get_state(config("edited"))
        assert (state.values["log"], list(state.interrupts)) == (log, list(asked))


def test_a_subgraph_is_drawn_edited_and_replayed(client, app):
    graph = orders.copy({"checkpointer": app.checkpointer})
    asyncio.run(graph.ainvoke({"item": "tea"}, config("order")))
    (ns,) = get(client, "step", thread="order")["tasks"][0]["subgraphs"]
    place = {"thread": "order", "ns": ns}
    assert ["pick", "ask_count", False] in get(client, "shape", **place)["edges"]
    start = next(s["checkpoint_id"] for s in get(client, "history", **place) if s["step"] == 0)
    assert get(client, "draft", **place, at=start, key="item") == {"text": '"tea"'}
    made = client.post("edit", json=place | {"at": start, "key": "item", "text": '"jam"'})
    client.post("run", json=place | {"at": made.json()["checkpoint_id"]}).raise_for_status()
    (asked,) = get(client, "thread", thread="order")["interrupts"]
    client.post("answer", json={"thread": "order", "question": asked["id"], "answer": "2"})
    assert graph.get_state(config("order")).values == {"item": "JAM", "count": 2}


def test_bad_requests_are_explained(client):
    for response, status, word in (
        (client.get("thread?thread=nobody"), 404, "no thread"),
        (client.get("step?thread=paid&at=x"), 404, "no checkpoint"),
        (client.get("step"), 400, "thread"),
        (client.get("thread?thread=%00"), 400, "NUL"),
        (client.post("run", json=["paid"]), 400, "object"),
        (client.post("run", json={"thread": "failed"}), 400, "the bank refused"),
        (client.post("edit", json={"thread": "paid", "at": "", "text": "{"}), 400, "not JSON"),
        (client.post("answer", json={"thread": "paid", "question": "", "answer": "1"}), 400, "id"),
    ):
        assert response.status_code == status
        assert word in response.json()["error"]
