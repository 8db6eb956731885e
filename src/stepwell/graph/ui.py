"""Messages for the hosted server's generative UI, which stepwell leaves out."""

from functools import partial

from stepwell._internal._left_out import left_out

_ui = partial(left_out, instead='Send UI events with get_stream_writer() and stream_mode="custom".')

AnyUIMessage = _ui("AnyUIMessage")
RemoveUIMessage = _ui("RemoveUIMessage")
UIMessage = _ui("UIMessage")
delete_ui_message = _ui("delete_ui_message")
push_ui_message = _ui("push_ui_message")
ui_message_reducer = _ui("ui_message_reducer")
