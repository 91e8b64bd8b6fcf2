"""Tools: what users write, and the one form in which the loop sees them."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial, update_wrapper
from types import FunctionType
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, TypeVar, overload

from stepframe._logic.plain import plain
from stepframe._logic.signatures import Convert, read_signature
from stepframe._logic.validation import refuse_remote_refs, subschemas
from stepframe._values.errors import SchemaError
from stepframe._values.jsontext import Json, clone, encode
from stepframe.schema import tool_def_gen

F = TypeVar("F")


class Tool:
    """A tool with state, or with a schema that changes. Define `tool_def` and `main`.

    Options are class keywords: `class Refund(Tool, needs_approval=True, timeout=30)`. `parallel`
    lets neighbouring calls run together.
    """

    parent: Any = None
    _tool_options: ClassVar[Json] = {}

    def __init__(self, parent: Any = None) -> None:
        self.parent = parent

    def __init_subclass__(
        cls,
        *,
        parallel: bool | None = None,
        timeout: float | None = None,
        needs_approval: bool | None = None,
    ) -> None:
        super().__init_subclass__()
        given = _options(parallel=parallel, timeout=timeout, needs_approval=needs_approval)
        cls._tool_options = {**cls._tool_options, **given}

    def tool_def(self) -> Json | None:
        """The definition, from `tool_def_gen`; asked before every request. `None` hides it."""
        raise SchemaError(
            f"{type(self).__name__} needs a tool_def() that returns tool_def_gen(...)."
        )

    if TYPE_CHECKING:
        main: Callable[..., Any]
        """Runs the call, with the model's arguments by name. Sync, async or a generator."""


class ToolSource(Protocol):
    """Several tools that go in `tools=[...]` as one, such as an MCP server's."""

    def current_tools(self) -> Iterable[Tool]: ...


@dataclass
class ToolSpec:
    """A tool as hooks see it: `name`, `description`, `input_schema` and `implementation`."""

    name: str
    description: str
    input_schema: Json
    implementation: Any
    function: Callable[..., Any] = field(repr=False)
    parallel: bool = False
    timeout: float | None = None
    needs_approval: bool = False
    converters: dict[str, Convert] = field(default_factory=dict, repr=False)
    async_function: Callable[..., Any] | None = field(default=None, repr=False)  # for `achat`
    takes_scope: bool = field(default=False, repr=False)  # its first argument is the caller's

    def copy(self) -> ToolSpec:
        return replace(self, input_schema=clone(self.input_schema))

    @property
    def takes_tables(self) -> bool:
        return b'"x-table"' in encode(self.input_schema)

    def definition(self) -> Json:
        schema = self.input_schema
        if self.takes_tables:
            for node, _ in subschemas(schema := clone(schema)):
                node.pop("x-table", None)
        described = {"description": self.description} if self.description else {}
        return {
            "type": "function",
            "function": {"name": self.name, **described, "parameters": schema},
        }


AnyTool = Tool | ToolSpec | ToolSource | Callable[..., Any]


@overload
def tool(function: F, /) -> F: ...
@overload
def tool(
    *,
    name: str | None = None,
    description: str | None = None,
    parallel: bool | None = None,
    timeout: float | None = None,
    needs_approval: bool | None = None,
) -> Callable[[F], F]: ...
def tool(function: Any = None, /, **options: Any) -> Any:
    """Set a function's tool options. The function stays an ordinary function.

    `parallel` lets neighbouring calls run together, `timeout` is in seconds, and `needs_approval`
    pauses the turn until `agent.approve`.
    """
    given = _options(**options)

    def decorate(target: Any) -> Any:
        if not callable(target) and not isinstance(target, ToolSpec):
            raise TypeError(f"@tool takes options by name, as in @tool(name={target!r}).")
        if isinstance(target, ToolSpec):
            return replace(target, **given)
        # A copy, so that the same function can be a tool elsewhere with other options.
        copy: Any = partial(target)
        if inspect.isfunction(target):
            parts = (target.__globals__, None, target.__defaults__, target.__closure__)
            copy = update_wrapper(FunctionType(target.__code__, *parts), target)
            copy.__kwdefaults__ = target.__kwdefaults__
        copy._tool_options = {**getattr(target, "_tool_options", {}), **given}
        return copy

    return decorate if function is None else decorate(function)


def _options(**options: Any) -> Json:
    known = ("name", "description", "parallel", "timeout", "needs_approval")
    if unknown := [name for name in options if name not in known]:
        raise TypeError(f"A tool has no option {unknown[0]!r}. Use: {', '.join(known)}.")
    if (timeout := options.get("timeout")) is not None and not timeout > 0:
        raise ValueError("A tool's timeout must be above 0 seconds, or None.")
    if not isinstance(options.get("needs_approval"), bool | None):
        raise TypeError(
            "needs_approval is a bool. To decide by call, raise PauseToolCall in a hook."
        )
    return {name: value for name, value in options.items() if value is not None}


def checked_tools(tools: Any) -> list[Any]:
    """Functions become specs now. Classes wait, since their state may not be there yet."""
    if isinstance(tools, str | dict) or not isinstance(tools, Iterable):
        raise TypeError("tools must be a list, as in tools=[my_function, MyTool(self)].")
    checked = [_checked(item) for item in tools]
    _refuse_duplicates([item for item in checked if isinstance(item, ToolSpec)])
    return checked


def current_specs(tools: list[Any]) -> list[ToolSpec]:
    specs: list[ToolSpec | None] = []
    for item in tools:
        if isinstance(item, ToolSpec):
            specs.append(item)
        else:
            specs.extend(
                map(_class_spec, [item] if isinstance(item, Tool) else item.current_tools())
            )
    return _refuse_duplicates([spec for spec in specs if spec])


def _checked(item: Any) -> Any:
    if isinstance(item, type):
        raise TypeError(f"tools holds the class {item.__name__}. Pass {item.__name__}(...).")
    if isinstance(item, Tool) and not callable(getattr(item, "main", None)):
        raise TypeError(f"{type(item).__name__} needs a main() method that runs the call.")
    if isinstance(item, Tool | ToolSpec) or hasattr(type(item), "current_tools"):
        return item
    if not callable(item):
        fix = "Pass agent.as_tool(...)" if hasattr(item, "as_tool") else "Use a function or a Tool"
        raise TypeError(f"tools holds a {type(item).__name__}. {fix}.")
    signature = read_signature(item)
    inner = item.func if isinstance(item, partial) else item
    options = {
        "name": getattr(inner, "__name__", type(inner).__name__),
        "description": signature.description,
        **getattr(inner, "_tool_options", {}),
        **getattr(item, "_tool_options", {}),
    }
    if options["name"] == "<lambda>":
        raise SchemaError("A lambda has no name. Use def, or tool(name=...)(the_lambda).")
    tool_def_gen(options["name"])  # checks the name
    return ToolSpec(
        input_schema=signature.schema,
        implementation=item,
        function=item,
        converters=signature.converters,
        **options,
    )


def _class_spec(item: Tool) -> ToolSpec | None:
    definition = item.tool_def()
    if definition is None:
        return None
    function = definition.get("function", definition) if isinstance(definition, dict) else None
    if not isinstance(function, dict) or "name" not in function:
        raise SchemaError(
            f"{type(item).__name__}.tool_def() must return tool_def_gen(...) or None."
        )
    name = tool_def_gen(function["name"])["function"]["name"]
    # A copy, so that later changes to the tool's state cannot change what was sent.
    schema = {"type": "object", "properties": {}, **plain(function.get("parameters") or {})}
    refuse_remote_refs(schema, f"The tool {name!r}")
    if "required" not in schema:
        parameters = inspect.signature(item.main).parameters
        optional = {p.name for p in parameters.values() if p.default is not p.empty}
        schema["required"] = [field for field in schema["properties"] if field not in optional]
    options = {**item._tool_options, **getattr(item.main, "_tool_options", {})}
    if getattr(item, "needs_approval", False):  # an easy slip, and a costly one to ignore
        options["needs_approval"] = True
    options |= {"name": name, "description": function.get("description") or ""}
    return ToolSpec(input_schema=schema, implementation=item, function=item.main, **options)


def _refuse_duplicates(specs: list[ToolSpec]) -> list[ToolSpec]:
    seen: set[str] = set()
    for spec in specs:
        if spec.name in seen:
            raise SchemaError(f"Two tools are named {spec.name!r}. Rename one: @tool(name=...).")
        seen.add(spec.name)
    return specs
