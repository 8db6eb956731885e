"""The names of `stream_events(version="v3")`, which stepwell leaves out.

The `langchain` package imports and subclasses them, so they exist, but none can be instantiated.
"""

from functools import partial

from stepwell._internal._left_out import left_out

_v3 = partial(
    left_out,
    instead='It belongs to stream_events(version="v3"); use stream() with a list of modes, '
    'or astream_events(version="v2").',
)

AsyncGraphRunStream = _v3("AsyncGraphRunStream")
AsyncSubgraphRunStream = _v3("AsyncSubgraphRunStream")
CheckpointsTransformer = _v3("CheckpointsTransformer")
CustomTransformer = _v3("CustomTransformer")
DebugTransformer = _v3("DebugTransformer")
GraphRunStream = _v3("GraphRunStream")
LifecyclePayload = _v3("LifecyclePayload")
LifecycleTransformer = _v3("LifecycleTransformer")
ProtocolEvent = _v3("ProtocolEvent")
StreamChannel = _v3("StreamChannel")
StreamMux = _v3("StreamMux")
StreamTransformer = _v3("StreamTransformer")
SubgraphRunStream = _v3("SubgraphRunStream")
SubgraphStatus = _v3("SubgraphStatus")
SubgraphTransformer = _v3("SubgraphTransformer")
TasksTransformer = _v3("TasksTransformer")
ToolCallTransformer = _v3("ToolCallTransformer")
TransformerFactory = _v3("TransformerFactory")
UpdatesTransformer = _v3("UpdatesTransformer")
_TasksLifecycleBase = _v3("_TasksLifecycleBase")
