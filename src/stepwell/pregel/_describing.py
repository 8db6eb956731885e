"""A compiled graph's picture and JSON schemas."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from stepwell._values import Config
from stepwell.pregel._base import Settings

if TYPE_CHECKING:
    from stepwell._drawing.diagram import Diagram


def _schemas() -> Any:
    from stepwell._drawing import schemas

    return schemas


class Describing(Settings):
    def get_graph(self, config: Config | None = None, *, xray: int | bool = False) -> Diagram:
        """`xray` opens subgraphs: all of them if True, or else that many levels."""
        from stepwell._drawing.outline import diagram_of

        return diagram_of(self, xray)

    async def aget_graph(
        self, config: Config | None = None, *, xray: int | bool = False
    ) -> Diagram:
        return self.get_graph(config, xray=xray)

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        return {"text/plain": repr(self), **self.get_graph()._repr_mimebundle_(**options)}

    @property
    def InputType(self) -> Any:
        return _schemas().type_of(self, "input")

    @property
    def OutputType(self) -> Any:
        return _schemas().type_of(self, "output")

    def get_input_schema(self, config: Config | None = None) -> Any:
        """As a pydantic model."""
        return _schemas().model_of(self, "input")

    def get_output_schema(self, config: Config | None = None) -> Any:
        """As a pydantic model."""
        return _schemas().model_of(self, "output")

    def get_input_jsonschema(self, config: Config | None = None) -> dict[str, Any]:
        return dict(_schemas().json_schema_of(self, "input"))

    def get_output_jsonschema(self, config: Config | None = None) -> dict[str, Any]:
        return dict(_schemas().json_schema_of(self, "output"))

    def get_context_jsonschema(self) -> dict[str, Any] | None:
        return self.context_schema and dict(_schemas().json_schema(self.context_schema))
