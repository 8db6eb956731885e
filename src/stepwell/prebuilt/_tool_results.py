"""Check what tools return, and join it into one update of the state."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any, TypeAlias

from langchain_core.messages import RemoveMessage, ToolCall, ToolMessage, convert_to_messages
from langchain_core.tools.base import TOOL_MESSAGE_BLOCK_TYPES

from stepwell._values import Command, Send
from stepwell.graph.message import REMOVE_ALL_MESSAGES
from stepwell.prebuilt._injection import read_key

Reply: TypeAlias = ToolMessage | Command[Any]
Result: TypeAlias = Reply | list[Reply]


def msg_content_output(output: Any) -> Any:
    """A tool's output as message content: text and content blocks as they are, the rest as JSON."""
    if isinstance(output, str) or (isinstance(output, list) and all(map(_is_block, output))):
        return output
    try:
        return json.dumps(output, ensure_ascii=False)
    except (TypeError, ValueError):
        return str(output)


def _is_block(item: Any) -> bool:
    return isinstance(item, dict) and item.get("type") in TOOL_MESSAGE_BLOCK_TYPES


def error_reply(call: ToolCall, text: str) -> ToolMessage:
    return ToolMessage(text, name=call["name"], tool_call_id=call["id"], status="error")


def checked(result: Any, call: ToolCall, key: str | None) -> Any:
    """Refuse a result that would leave the call without its reply, which models reject.

    `key` is where the state keeps its messages, or None if the state is the list of them.
    """
    if isinstance(result, ToolMessage):
        result.content = msg_content_output(result.content)
    elif isinstance(result, Command):
        messages = _messages_in(result, call, key)
        answered = _count_replies(messages, call) or any(map(_clears_history, messages))
        if result.update is not None and result.graph is None and not answered:
            raise ValueError(
                f"Expected to have a matching ToolMessage in Command.update for tool "
                f"{call['name']!r}. Add ToolMessage(..., tool_call_id=runtime.tool_call_id) to "
                f"the update's messages."
            )
    elif isinstance(result, list) and all(isinstance(r, ToolMessage | Command) for r in result):
        count = sum(
            _count_replies(_messages_in(r, call, key) if isinstance(r, Command) else [r], call)
            for r in result
        )
        if count != 1:
            raise ValueError(
                f"Tool {call['name']!r} returned a list with {count} replies to call "
                f"{call['id']!r}; it needs exactly one ToolMessage with that tool_call_id."
            )
    else:
        raise TypeError(f"Tool {call['name']!r} returned unexpected type: {type(result)}")
    return result


def _messages_in(command: Command[Any], call: ToolCall, key: str | None) -> Sequence[Any]:
    update = command.update
    if update is None:
        return ()
    if isinstance(update, list) != (key is None):
        if key is not None and all(isinstance(pair, tuple) for pair in update):
            update = dict(update)
        else:
            raise ValueError(
                f"Tool {call['name']!r} gave a {type(update).__name__} in Command.update, but the "
                f"ToolNode's input is a {'list' if key is None else 'dict'}; they must agree."
            )
    messages = update if key is None else read_key(update, key, [])
    messages = getattr(messages, "value", messages)  # An Overwrite.
    return convert_to_messages(messages if isinstance(messages, list) else [messages])


def _count_replies(messages: Sequence[Any], call: ToolCall) -> int:
    replies = [m for m in messages if isinstance(m, ToolMessage) and m.tool_call_id == call["id"]]
    for reply in replies:
        reply.name = reply.name or call["name"]
    return len(replies)


def _clears_history(message: Any) -> bool:
    return isinstance(message, RemoveMessage) and message.id == REMOVE_ALL_MESSAGES


def joined(results: Sequence[Result], key: str | None) -> Any:
    """One update if every tool gave a message; otherwise a list of updates and Commands."""
    replies = [r for result in results for r in (result if isinstance(result, list) else [result])]
    if not any(isinstance(reply, Command) for reply in replies):
        return replies if key is None else {key: replies}
    updates: list[Any] = []
    hand_offs: list[Command[Any]] = []
    for reply in replies:
        if not isinstance(reply, Command):
            updates.append([reply] if key is None else {key: [reply]})
        else:
            (hand_offs if _sends_to_parent(reply) else updates).append(reply)
    return [*updates, _one_hand_off(hand_offs)] if hand_offs else updates


def _sends_to_parent(command: Command[Any]) -> bool:
    return (
        command.graph == Command.PARENT
        and isinstance(command.goto, list)
        and all(isinstance(target, Send) for target in command.goto)
        and isinstance(command.update, dict | None)
    )


def _one_hand_off(commands: list[Any]) -> Command[Any]:
    """A graph ends at its first Command to the parent, so parallel ones have to travel as one."""
    writes = [write for command in commands for write in (command.update or {}).items()]
    sends = [send for command in commands for send in command.goto]
    return Command(graph=Command.PARENT, goto=sends, update=writes or None)
