"""The page, in Chromium."""

import shutil

import pytest
from langchain_core.messages import AIMessage, ToolMessage
from playwright.sync_api import expect, sync_playwright
from refunds_app import HOSTILE, config, populate, survey
from servers import missing
from tools_kit import GRAPH, inspector, open_saver

from stepwell.graph import START, MessagesState, StateGraph
from stepwell.types import interrupt

expect.set_options(timeout=15_000)

NO_NETWORK = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    path = path or missing("Chromium is not installed")
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path, args=NO_NETWORK)


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    with open_saver(str(tmp_path_factory.mktemp("page") / "threads.db")) as saver:
        yield populate(saver)


@pytest.fixture(scope="module")
def url(app):
    with inspector(app.checkpointer.conn, *GRAPH, "--graph", "refunds_app:survey") as url:
        yield url


@pytest.fixture
def page(browser, url):
    page, faults = browser.new_page(viewport={"width": 1400, "height": 900}), []
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on("console", lambda log: "Policy" in log.text and faults.append(log.text))
    page.on("request", lambda sent: "//127.0.0.1:" in sent.url or faults.append(sent.url))
    page.goto(url)
    expect(page.locator("table.threads")).to_be_visible()
    yield page
    page.context.close()
    assert faults == []


def visit(page, address):
    page.evaluate("address => { location.hash = address }", f"#/{address}")


def button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


def test_the_list_searches_filters_and_updates_itself(page, app):
    assert "token" not in page.url
    rows = page.locator("table.threads a")
    page.get_by_role("searchbox").fill("live-")
    expect(page.get_by_text("None matches")).to_be_visible()
    app.invoke({"amount": 1}, config("live-1"))
    expect(rows).to_have_text(["live-1"])
    page.get_by_role("searchbox").fill("")
    expect(rows.nth(1)).to_be_visible()
    page.locator(".chip", has_text="error").click()
    expect(rows).to_have_text(["failed"])
    rows.click()
    expect(page.locator(".task pre")).to_contain_text('raise RuntimeError("the bank refused")')
    expect(page.locator(".node.due text")).to_have_text("pay")


def test_answering_in_the_inbox(page, app):
    app.invoke({"amount": 5000}, config("free"))
    page.get_by_role("link", name="Inbox").click()
    free = page.locator(".question", has_text="Refund 5000?")
    free.get_by_role("textbox").fill("half of it")
    button(page.locator(".question", has_text="Refund 500?"), "No").click()
    expect(page.get_by_text("Refund 500?")).to_have_count(0)
    waiting = app.get_state(config("waiting", thread_owner="acme"))
    assert waiting.values["log"][1] == "verdict False"
    button(free, "Answer").click()  # What was typed has outlived the refresh.
    expect(page.get_by_text("Answered free")).to_be_visible()
    assert app.get_state(config("free")).values["log"][1] == "verdict 'half of it'"


def test_a_form_follows_the_schema_and_shows_a_refusal(page, app):
    graph = survey.copy({"checkpointer": app.checkpointer})
    graph.invoke({}, config("survey"))
    visit(page, "thread?id=survey")
    page.get_by_label("Mood").select_option("sad")
    page.get_by_label("Stars").fill("4")
    page.get_by_label("Tags").fill("[1]")
    button(page, "Answer").click()
    expect(page.get_by_role("alert")).to_contain_text("tags.0: Input should be a valid string")
    page.get_by_label("Tags").fill('["late"]')
    button(page, "Answer").click()
    expect(page.locator(".thread-title .pill")).to_have_text("idle")
    assert graph.get_state(config("survey")).values == {"mood": "sad", "stars": 4, "tags": ["late"]}


def test_forking_comparing_and_replaying(page, app):
    app.invoke({"amount": 20}, config("forked"))
    visit(page, "thread?id=forked")
    page.locator(".step", has_text="triage").click()
    expect(page.locator(".step-title h2")).to_contain_text("Step 1")
    button(page, "Edit amount").click()
    expect(page.get_by_label("New value")).to_have_value("20")
    page.get_by_label("New value").fill("thirty")
    button(page, "Fork").click()
    expect(page.get_by_role("alert")).to_contain_text("not JSON")
    page.get_by_label("New value").fill("30")
    button(page, "Fork and run").click()
    expect(page.locator(".step .origin")).to_have_text(
        ["pay", "edit", "pay", "triage", "start", "input"]
    )
    expect(page.locator(".step-title h2")).to_contain_text("Step 3")
    assert app.get_state(config("forked")).values == {"amount": 30, "log": ["triaged", "paid 30"]}

    page.get_by_role("link", name="Compare").click()
    expect(page.locator(".change .selected")).to_have_text(["30", "paid 30"])
    expect(page.locator(".change .other")).to_have_text(["20", "paid 20"])
    expect(page.get_by_text("up to step 1")).to_be_visible()

    page.get_by_role("link", name="Close").click()
    page.locator(".step", has_text="start").click()
    expect(page.locator(".step-title h2")).to_contain_text("Step 0")
    button(page, "Replay").click()
    expect(page.locator(".step")).to_have_count(9)
    assert app.get_state(config("forked")).values["log"] == ["triaged", "paid 20"]


def test_markup_is_shown_as_text_everywhere(page, app):
    call = {"name": HOSTILE, "args": {HOSTILE: HOSTILE}, "id": "1"}
    said = [AIMessage(HOSTILE, tool_calls=[call]), ToolMessage(HOSTILE, tool_call_id="1")]
    builder = StateGraph(MessagesState).add_node(HOSTILE, lambda state: {"messages": said})
    builder.add_node("ask", lambda state: interrupt({HOSTILE: [HOSTILE]}))
    graph = builder.add_edge(START, HOSTILE).add_edge(HOSTILE, "ask").compile(app.checkpointer)
    graph.invoke({"messages": []}, config(HOSTILE) | {"metadata": {HOSTILE: HOSTILE}})

    def assert_text(selector):
        expect(page.locator(selector).first).to_contain_text("<b>bold</b>")
        expect(page.locator("main img, main b")).to_have_count(0)

    assert_text("table.threads a")
    page.locator("table.threads a").first.click()
    for selector in (".thread-title", ".origin", ".question", ".message", ".call", ".graph"):
        assert_text(selector)
    expect(page.locator(".message .role")).to_have_text(["assistant", "tool"])
    for tab, selector in (("Changes", ".new"), ("Tasks", ".task"), ("Inbox", ".listing .question")):
        page.get_by_role("link", name=tab).click()
        assert_text(f"{selector}:has-text('bold')")
    visit(page, "thread?id=hostile")
    assert_text(".keys")


def test_numbers_are_shown_exactly(page, app):
    app.invoke({"amount": 1.0, "note": 2**63 + 1}, config("exact"))
    visit(page, "thread?id=exact")
    expect(page.locator(".keys .literal")).to_have_text(["1.0", "9223372036854775809"])


def test_a_long_thread_draws_few_rows_and_keeps_up(page, app):
    builder = StateGraph(int).add_node("add", lambda n: n + 1).add_edge(START, "add")
    builder.add_conditional_edges("add", lambda n: "add" if n % 600 else [])
    graph = builder.compile(app.checkpointer)
    graph.invoke(0, config("long"), durability="async")
    visit(page, "thread?id=long")
    expect(page.get_by_text("602 checkpoints")).to_be_visible()
    assert page.locator(".step").count() < 60
    page.get_by_label("Go to step").fill("3")
    page.keyboard.press("Enter")
    expect(page.locator(".step.selected")).to_be_in_viewport()
    expect(page.locator(".keys .literal")).to_have_text("3")
    page.locator(".step-title h2").click()
    page.keyboard.press("k")
    expect(page.locator(".keys .literal")).to_have_text("4")
    for start, total in ((595, "609"), (0, "1,211")):
        graph.invoke(start, config("long"), durability="async")
        expect(page.get_by_text(f"{total} checkpoints")).to_be_visible()
        expect(page.locator(".step.selected")).to_be_in_viewport()
    page.reload()
    expect(page.locator(".keys .literal")).to_have_text("4")


def test_read_only_offers_no_action(page, app):
    with inspector(app.checkpointer.conn) as url:
        page.goto(url.split("#")[0])
        expect(page.get_by_text("Open the link")).to_be_visible()
        page.goto(url)
        page.get_by_role("link", name="failed").click()
        expect(page.locator(".node text")).to_have_text(["start", "triage", "pay"])
        expect(page.locator(".keys")).to_be_visible()
        expect(page.locator("main button")).to_have_count(0)
    expect(page.locator("#connection")).to_have_text("offline")
