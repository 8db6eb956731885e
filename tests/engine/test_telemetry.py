import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from shapes import asks, chain, fails, says

from stepwell import telemetry
from stepwell.checkpoint.memory import InMemorySaver


@pytest.fixture
def traced():
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    telemetry.enable(provider)
    yield provider.get_tracer("test"), exporter
    telemetry.disable()


def test_spans_nest_as_the_work_does(traced, via, thread):
    tracer, exporter = traced

    def query(state):
        tracer.start_span("own span").end()

    child = chain(query=query).compile(name="child")
    via(chain(call=child, ask=asks("?")).compile(InMemorySaver(), name="shop")).invoke({}, thread)
    spans = exporter.get_finished_spans()
    names = {span.context.span_id: span.name for span in spans}
    assert {(span.name, span.parent and names[span.parent.span_id]) for span in spans} == {
        ("run shop", None),
        ("commit", "run shop"),
        ("node call", "run shop"),
        ("run child", "node call"),
        ("commit", "run child"),
        ("node query", "run child"),
        ("own span", "node query"),
        ("node ask", "run shop"),
    }
    assert all(span.status.is_ok for span in spans) and spans[-1].attributes["stepwell.paused"]


def test_a_failure_is_marked_without_its_message(traced):
    with pytest.raises(ConnectionError):
        chain(a=fails(1)).compile().invoke({})
    node, run = traced[1].get_finished_spans()
    assert not node.status.is_ok and run.attributes["error.type"] == "ConnectionError"
    assert "not yet" not in node.to_json()


def test_nothing_is_traced_once_disabled(traced):
    telemetry.disable()
    chain(a=says("a")).compile().invoke({})
    assert traced[1].get_finished_spans() == ()
