"""The model, tool and callback calls of `agents`, with no graph: the least that they can take."""

from langchain_core.callbacks import CallbackManager
from langchain_core.messages import AIMessage, HumanMessage

from bench.workloads.fakes import Recorder, Talker, ToolUser, contents, stock, stock_call


async def callbacks(rig, size):
    """One run for the graph, and one for each node and each router."""
    recorder = Recorder()
    with rig.timed():
        graph_run = CallbackManager.configure([recorder]).on_chain_start(None, {})
        for _ in range(2 * size):
            graph_run.get_child().on_chain_start(None, {}).on_chain_end({})
        graph_run.on_chain_end({})
    return recorder.runs


async def tokens(rig, size):
    model, recorder = Talker(tokens=size), Recorder()
    with rig.timed():
        await rig.call(model, "invoke", "Hello", {"callbacks": [recorder]}, stream=True)
    return [token for token in recorder.tokens if token]


async def tool_node(rig, size, calls):
    with rig.timed():
        for _ in range(size):
            request = AIMessage("", tool_calls=[stock_call(item) for item in range(calls)])
            answers = [await rig.call(stock, "invoke", call) for call in request.tool_calls]
    return contents(answers)


async def agent(rig, size, turns, prebuilt=False):
    model = ToolUser(turns=turns)
    with rig.timed():
        for _ in range(size):
            messages = [HumanMessage("Hello")]
            while (reply := await rig.call(model, "invoke", messages)).tool_calls:
                messages += [reply, await rig.call(stock, "invoke", reply.tool_calls[0])]
    return contents([*messages, reply])
