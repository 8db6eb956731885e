"""The ways to run a compiled graph."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack

from stepwell._engine.configs import merge_configs
from stepwell._engine.driver import BLOCKING, Driver, async_driver, finish
from stepwell._engine.lifecycle import run_graph
from stepwell._engine.outcome import trim_traceback
from stepwell._engine.plan import Reader
from stepwell._engine.run import Options, Run
from stepwell._engine.scope import Scope
from stepwell._engine.sinks import Printer, Sink, with_interrupts
from stepwell._runtime import RunControl
from stepwell._values import ConfigLike, GraphOutput
from stepwell.pregel._base import Settings

if TYPE_CHECKING:
    from stepwell._engine.pump import Pump

_DEFAULTS = Options()
_Configs = ConfigLike | Sequence[ConfigLike] | None


class RunArguments(TypedDict, total=False):
    """The keyword arguments of `invoke`, `stream` and their async forms."""

    context: Any
    stream_mode: str | Sequence[str] | None
    print_mode: str | Sequence[str]
    output_keys: str | Sequence[str] | None
    interrupt_before: str | Sequence[str] | None
    interrupt_after: str | Sequence[str] | None
    durability: Literal["sync", "async", "exit"] | None
    control: RunControl | None
    subgraphs: bool
    debug: bool | None
    version: Literal["v1", "v2"]


class Running(Settings):
    def invoke(
        self, input: Any, config: ConfigLike | None = None, **kwargs: Unpack[RunArguments]
    ) -> Any:
        """Run until the graph ends or pauses, and give its output.

        With a `stream_mode` other than "values", gives the list of chunks.
        """
        if kwargs.get("stream_mode", "values") not in ("values", None):
            return list(self.stream(input, config, **kwargs))
        try:
            return finish(self._invoke(BLOCKING, input, config, kwargs))
        except Exception as error:
            trim_traceback(error)
            raise

    async def ainvoke(
        self, input: Any, config: ConfigLike | None = None, **kwargs: Unpack[RunArguments]
    ) -> Any:
        if kwargs.get("stream_mode", "values") not in ("values", None):
            return [chunk async for chunk in self.astream(input, config, **kwargs)]
        try:
            return await self._invoke(async_driver(), input, config, kwargs)
        except Exception as error:
            trim_traceback(error)
            raise

    def stream(
        self, input: Any, config: ConfigLike | None = None, **kwargs: Unpack[RunArguments]
    ) -> Iterator[Any]:
        """Run the graph as its chunks are read. Closing the stream leaves the thread resumable."""
        return self._pump(input, config, kwargs).read()

    def astream(
        self, input: Any, config: ConfigLike | None = None, **kwargs: Unpack[RunArguments]
    ) -> AsyncIterator[Any]:
        return self._pump(input, config, kwargs).aread()

    def batch(
        self,
        inputs: Sequence[Any],
        config: _Configs = None,
        *,
        return_exceptions: bool = False,
        **kwargs: Unpack[RunArguments],
    ) -> list[Any]:
        """`invoke` each input, at the same time, with its own config or a shared one."""
        return finish(self._batch(BLOCKING, inputs, config, return_exceptions, kwargs))

    async def abatch(
        self,
        inputs: Sequence[Any],
        config: _Configs = None,
        *,
        return_exceptions: bool = False,
        **kwargs: Unpack[RunArguments],
    ) -> list[Any]:
        return await self._batch(async_driver(), inputs, config, return_exceptions, kwargs)

    async def run_as_node(self, input: Any, scope: Scope) -> Any:
        run = Run(self, scope.run.driver, None, _DEFAULTS, scope)
        run.take_place(scope, scope.count("subgraph"))
        run.shown = run.output
        return await run_graph(run, input)

    async def _invoke(
        self, driver: Driver, input: Any, config: ConfigLike | None, kwargs: RunArguments
    ) -> Any:
        run = self._new_run(driver, config, kwargs)
        run.shown = run.output
        output = await run_graph(run, input)
        if kwargs.get("version") == "v2":
            value = {} if run.interrupts and self.plan.collect else run.output.coerce(output)
            return GraphOutput(value, tuple(run.interrupts))
        return with_interrupts(run, output, list(run.interrupts)) if run.interrupts else output

    def _new_run(
        self,
        driver: Driver,
        config: ConfigLike | None,
        kwargs: RunArguments,
        carries_on: bool = False,
    ) -> Run:
        options = _DEFAULTS
        if kwargs or carries_on:
            options = Options(
                kwargs.get("context"),
                kwargs.get("interrupt_before"),
                kwargs.get("interrupt_after"),
                _durability(kwargs),
                kwargs.get("control"),
                self._reader_of(kwargs.get("output_keys")),
                honours_breakpoint=carries_on,
            )
        run = Run(self, driver, config, options)
        debug = self.debug if kwargs.get("debug") is None else kwargs["debug"]
        if printed := ("values", "updates") if debug else kwargs.get("print_mode"):
            run.watch(Printer(printed, kwargs.get("subgraphs", False), "v1"))
        return run

    def _reader_of(self, keys: str | Sequence[str] | None) -> Reader | None:
        if keys is None:
            return None
        reader = Reader((keys,), keys) if isinstance(keys, str) else Reader(tuple(keys))
        for key in reader.keys:
            if key not in self.plan.channels:
                raise ValueError(f"Key {key} not in channels")
        return reader

    def _pump(self, input: Any, config: ConfigLike | None, kwargs: RunArguments) -> Pump:
        from stepwell._engine.pump import Pump

        mode = kwargs.get("stream_mode")
        version, subgraphs = kwargs.get("version", "v1"), kwargs.get("subgraphs", False)

        def start(driver: Driver, sink: Sink | None) -> tuple[Run, Any]:
            """With a `sink`, carry on from the head of the thread, which its reader has edited."""
            if sink is None:
                run = self._new_run(driver, config, kwargs)
                default = "values" if run.parent else self.stream_mode
                run.sink = Sink(default if mode is None else mode, subgraphs, version)
                return run, input
            at_head = merge_configs(config, {"configurable": {"checkpoint_id": None}})
            run = self._new_run(driver, at_head, kwargs, True)
            run.sink = sink
            return run, None

        return Pump(start)

    async def _batch(
        self,
        driver: Driver,
        inputs: Sequence[Any],
        config: _Configs,
        return_exceptions: bool,
        kwargs: RunArguments,
    ) -> list[Any]:
        configs = list(config) if isinstance(config, Sequence) else [config] * len(inputs)
        if len(configs) != len(inputs):
            raise ValueError(f"config must be a list of the same length as inputs ({len(inputs)})")

        async def invoke(at: int) -> tuple[int, Any, Exception | None]:
            try:
                if driver.is_async:
                    return at, await self.ainvoke(inputs[at], configs[at], **kwargs), None
                return at, self.invoke(inputs[at], configs[at], **kwargs), None
            except Exception as error:
                return at, error, error

        limit = merge_configs(self.config, *configs[:1]).get("max_concurrency")
        ended = await driver.gather(invoke, range(len(inputs)), limit)
        ended.sort(key=lambda ending: ending[0])
        for _, _, error in () if return_exceptions else ended:
            if error:
                raise error
        return [result for _, result, _ in ended]


def _durability(kwargs: Any) -> Any:
    if (during := kwargs.get("checkpoint_during")) is None:
        return kwargs.get("durability")
    return "sync" if during else "exit"
