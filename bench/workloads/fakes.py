"""A model, a tool and a callback handler that take no time of their own."""

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.tools import StructuredTool


def _stock(item: int) -> str:
    """How many of an item are in stock."""
    return f"{item * 3} left"


async def _astock(item: int) -> str:
    return _stock(item)


stock = StructuredTool.from_function(_stock, _astock, name="stock")


def stock_call(item):
    return {"name": "stock", "args": {"item": item}, "id": f"call-{item}", "type": "tool_call"}


class ToolUser(BaseChatModel):
    """Asks for the tool `turns` times, then answers."""

    turns: int
    _llm_type = property(lambda self: "tool-user")

    def bind_tools(self, tools, **kwargs):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **kwargs):
        turn = len(messages) // 2
        reply = AIMessage(f"turn {turn}", tool_calls=[stock_call(turn)] * (turn < self.turns))
        return ChatResult(generations=[ChatGeneration(message=reply)])

    async def _agenerate(self, messages, stop=None, run_manager=None, **kwargs):
        return self._generate(messages)


class Talker(ToolUser):
    turns: int = 0
    tokens: int

    def _stream(self, messages, stop=None, run_manager=None, **kwargs):
        for n in range(self.tokens):
            yield ChatGenerationChunk(message=AIMessageChunk(f"word{n} "))

    async def _astream(self, messages, stop=None, run_manager=None, **kwargs):
        for chunk in self._stream(messages):
            yield chunk


class Recorder(BaseCallbackHandler):
    run_inline = True

    def __init__(self):
        self.runs, self.tokens = 0, []

    def on_chain_end(self, outputs, **kwargs):
        self.runs += 1

    def on_llm_new_token(self, token, **kwargs):
        self.tokens.append(token)


def contents(messages):
    return [each.content for each in messages]
