"""The support agent behind HTTP. Replies stream as one JSON object a line."""

import argparse
import json
from contextlib import asynccontextmanager
from pathlib import Path

import uvicorn
from agent import Customer, build
from pydantic import BaseModel, Field, StrictBool, ValidationError
from scripted import ScriptedModel
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.responses import FileResponse, JSONResponse, StreamingResponse
from starlette.routing import Route

from stepwell.checkpoint.sqlite.aio import AsyncSqliteSaver
from stepwell.errors import ThreadBusyError, UnknownInterruptError
from stepwell.store.sqlite.aio import AsyncSqliteStore
from stepwell.types import Command


class Message(BaseModel):
    text: str = Field(min_length=1, max_length=4000)


class Decision(BaseModel):
    id: str
    approve: StrictBool


def ticket_config(request):
    thread_id = "{customer}/{ticket}".format_map(request.path_params)
    return {"configurable": {"thread_id": thread_id}}


async def read_body(request, shape):
    # A page on another site cannot send this content type without asking first.
    if not request.headers.get("content-type", "").startswith("application/json"):
        raise HTTPException(415, "Send application/json.")
    try:
        return shape.model_validate_json(await request.body())
    except ValidationError as error:
        raise HTTPException(422, str(error)) from None


async def open_approvals(request):
    state = await request.state.graph.aget_state(ticket_config(request))
    return {question.id for question in state.interrupts}


def describe(question):
    return {"id": question.id, **question.value}


async def events(request, graph_input):
    parts = request.state.graph.astream(
        graph_input,
        ticket_config(request),
        context=Customer(request.path_params["customer"]),
        stream_mode=["messages", "updates"],
    )
    try:
        async for mode, part in parts:
            if mode == "updates":
                for question in part.get("__interrupt__", ()):
                    yield {"approval": describe(question)}
            elif (message := part[0]).type == "tool":
                yield {"tool": message.name, "result": message.text}
            elif message.text:
                yield {"token": message.text}
    except (UnknownInterruptError, ThreadBusyError) as error:  # Another request came first.
        yield {"error": str(error)}


def reply(request, graph_input):
    lines = (json.dumps(event) + "\n" async for event in events(request, graph_input))
    return StreamingResponse(lines, media_type="application/x-ndjson")


async def post_message(request):
    message = await read_body(request, Message)
    if await open_approvals(request):
        raise HTTPException(409, "This ticket is waiting for an approval.")
    return reply(request, {"messages": [("user", message.text)]})


async def post_decision(request):
    decision = await read_body(request, Decision)
    if decision.id not in await open_approvals(request):
        raise HTTPException(409, "That approval is not open.")
    return reply(request, Command(resume={decision.id: decision.approve}))


async def get_ticket(request):
    state = await request.state.graph.aget_state(ticket_config(request))
    messages = [{"role": m.type, "text": m.text} for m in state.values.get("messages", [])]
    return JSONResponse({"messages": messages, "approvals": list(map(describe, state.interrupts))})


def create_app(model, database):
    @asynccontextmanager
    async def lifespan(app):
        async with (
            AsyncSqliteSaver.from_conn_string(database) as saver,
            AsyncSqliteStore.from_conn_string(database) as store,
        ):
            yield {"graph": build(model).compile(checkpointer=saver, store=store)}

    ticket = "/customers/{customer}/tickets/{ticket}"
    routes = [
        Route("/", lambda request: FileResponse(Path(__file__).with_name("index.html"))),
        Route(ticket, get_ticket),
        Route(ticket + "/messages", post_message, methods=["POST"]),
        Route(ticket + "/decisions", post_decision, methods=["POST"]),
    ]
    return Starlette(routes=routes, lifespan=lifespan)


def load_model(name):
    if name is None:
        return ScriptedModel()
    from langchain.chat_models import init_chat_model

    return init_chat_model(name)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="a real model, as provider:name (default: a scripted one)")
    parser.add_argument("--db", default="support.db", help="SQLite file (default: %(default)s)")
    parser.add_argument("--port", type=int, default=8000)
    options = parser.parse_args()
    uvicorn.run(create_app(load_model(options.model), options.db), port=options.port)
