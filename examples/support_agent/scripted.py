"""A chat model that follows fixed rules, so that the example runs offline."""

import re
from itertools import takewhile
from uuid import uuid4

from langchain_core.language_models import BaseChatModel
from langchain_core.language_models.chat_models import generate_from_stream
from langchain_core.messages import AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk


class ScriptedModel(BaseChatModel):
    """Understands "track A7", "refund B2" and "remember ...", several to a message."""

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **kwargs):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **kwargs):
        return generate_from_stream(self._stream(messages))

    def _stream(self, messages, stop=None, run_manager=None, **kwargs):
        results = list(takewhile(lambda message: message.type == "tool", reversed(messages)))
        if results:
            text = "Here is the outcome: " + "; ".join(m.text for m in reversed(results)) + "."
        elif calls := requested_calls(messages[-1].text):
            yield ChatGenerationChunk(message=AIMessageChunk("", tool_calls=calls))
            return
        else:
            text = f"I can track and refund orders. {messages[0].text.splitlines()[-1]}."
        for word in re.findall(r"\S+\s*", text):
            yield ChatGenerationChunk(message=AIMessageChunk(word))


def requested_calls(text):
    calls = [
        (verb.lower(), {"order_id": order.upper()})
        for verb, order in re.findall(r"(?i)\b(track|refund) ([a-z]\d+)", text)
    ]
    calls += [("remember", {"fact": fact}) for fact in re.findall(r"(?i)\bremember (.+)", text)]
    return [{"name": name, "args": args, "id": uuid4().hex} for name, args in calls]
