import json
from importlib import import_module
from pathlib import Path

import pytest
from starlette.testclient import TestClient

TICKET = "/customers/mira/tickets/1"


@pytest.fixture
def start(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples" / "support_agent")
    app = import_module("app")
    return lambda: TestClient(app.create_app(app.load_model(None), str(tmp_path / "support.db")))


def post(client, path, **body):
    response = client.post(path, json=body)
    assert response.status_code == 200
    events = [json.loads(line) for line in response.text.splitlines()]
    tokens = [event["token"] for event in events if "token" in event]
    return tokens, [event for event in events if "token" not in event]


@pytest.mark.parametrize(("approve", "outcome"), [(True, "900 refunded"), (False, "declined")])
def test_an_approval_survives_a_restart_and_counts_once(start, approve, outcome):
    with start() as client:
        _, [event] = post(client, f"{TICKET}/messages", text="track Z9, refund A7 and refund B2")
        assert client.post(f"{TICKET}/messages", json={"text": "well?"}).status_code == 409
    with start() as client:
        assert client.get(TICKET).json()["approvals"] == [event["approval"]]
        decision = {"id": event["approval"]["id"], "approve": approve}
        tokens, _ = post(client, f"{TICKET}/decisions", **decision)
        assert client.post(f"{TICKET}/decisions", json=decision).status_code == 409
    assert len(tokens) > 5
    assert all(part in "".join(tokens) for part in ("no order Z9", "40 refunded", outcome))


def test_facts_follow_their_customer_across_tickets_and_restarts(start):
    with start() as client:
        post(client, f"{TICKET}/messages", text="remember I prefer email")
    with start() as client:
        own, _ = post(client, "/customers/mira/tickets/2/messages", text="hello")
        other, _ = post(client, "/customers/otto/tickets/2/messages", text="hello")
    assert "I prefer email" in "".join(own)
    assert "email" not in "".join(other)


def test_bad_requests_are_refused(start):
    with start() as client:
        assert client.post(f"{TICKET}/messages", json={"text": ""}).status_code == 422
        assert client.post(f"{TICKET}/messages", content='{"text": "a"}').status_code == 415
        assert client.get(TICKET).json() == {"messages": [], "approvals": []}
