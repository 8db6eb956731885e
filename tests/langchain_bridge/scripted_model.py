import re

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables import RunnableLambda


class Scripted(BaseChatModel):
    """Makes `calls` if the last message is not a tool's, and otherwise repeats what it was told."""

    calls: list = []

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **kwargs):
        return self

    def with_structured_output(self, schema, **kwargs):
        return RunnableLambda(lambda messages: {"seen": [m.content for m in messages]})

    def _reply(self, messages):
        if self.calls and messages[-1].type != "tool":
            return "", [tool_call(n, f"{n}-{len(messages)}", **args) for n, args in self.calls]
        return " ".join(m.text for m in messages if m.text), []

    def _generate(self, messages, stop=None, run_manager=None, **kwargs):
        text, calls = self._reply(messages)
        return ChatResult(generations=[ChatGeneration(message=AIMessage(text, tool_calls=calls))])

    def _stream(self, messages, stop=None, run_manager=None, **kwargs):
        text, calls = self._reply(messages)
        for word in re.findall(r"\S+\s*", text) or [""]:
            yield ChatGenerationChunk(message=AIMessageChunk(word, tool_calls=calls))


def tool_call(name, id, /, **args):
    return {"name": name, "args": args, "id": id, "type": "tool_call"}


def asking(*calls):
    return {"messages": [AIMessage("", tool_calls=list(calls), id="request")]}
