"""Tools: what users write, and the one form in which the loop sees them."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, TypeVar, overload

from stepframe._content.values import to_jsonable
from stepframe._schemas.validation import check_schema, subschemas
from stepframe._tools.provider_tools import ProviderTool, definition_of, runs_at_provider
from stepframe._tools.signatures import Signature, context_parameter, read_signature
from stepframe._tools.wrappers import (
    WithOptions,
    layers_of,
    name_of,
    options_of,
    parameters_of,
    with_options,
)
from stepframe._types.errors import SchemaError
from stepframe._types.json import Json, copy_json, encode
from stepframe.schema import tool_def_gen

if TYPE_CHECKING:
    from stepframe._loop.sub_agents import SubAgent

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
        external: bool | None = None,
    ) -> None:
        super().__init_subclass__()
        given = _options(
            parallel=parallel, timeout=timeout, needs_approval=needs_approval, external=external
        )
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
    """Several tools that go in `tools=[...]` as one, such as an MCP server's.

    It may also have `current_instructions()`, whose text is added to the system message of each
    request. Text that stays the same keeps the provider's cache valid.
    """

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
    external: bool = False
    signature: Signature | None = field(default=None, repr=False)  # of a function
    is_generator: bool = field(default=False, repr=False)
    context_parameter: str | None = field(default=None, repr=False)  # it gets the ToolContext
    sub_agent: Callable[[], SubAgent] | None = field(default=None, repr=False)
    strict: bool = field(default=False, repr=False)  # its definition asks the provider to be

    def copy(self) -> ToolSpec:
        return replace(self, input_schema=copy_json(self.input_schema))

    @property
    def takes_tables(self) -> bool:
        return b'"x-table"' in encode(self.input_schema)

    @property
    def is_providers(self) -> bool:
        """Whether the provider runs it, as it does a `WebSearch`."""
        return isinstance(self.implementation, ProviderTool)

    def definition(self) -> Json:
        if self.is_providers:
            if self.needs_approval:
                raise TypeError(f"{self.name} runs at the provider, so it cannot need approval.")
            return definition_of(self.implementation)
        schema = self.input_schema
        if self.takes_tables:
            for node, _ in subschemas(schema := copy_json(schema)):
                node.pop("x-table", None)
        described = {"description": self.description} if self.description else {}
        strict = {"strict": True} if self.strict else {}
        return {
            "type": "function",
            "function": {"name": self.name, **described, "parameters": schema, **strict},
        }


AnyTool = Tool | ToolSpec | ToolSource | ProviderTool | Callable[..., Any]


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
    external: bool | None = None,
) -> Callable[[F], F]: ...
def tool(function: Any = None, /, **options: Any) -> Any:
    """Set the options of a function, a class or a tool. It stays usable as it was.

    Keyword Args:
        name (str): The name that the model sees, in place of the function's.
        description (str): The description that the model sees, in place of the docstring.
        parallel (bool): Let neighbouring calls to such tools run together.
        timeout (float): Seconds after which the call is `interrupted`.
        needs_approval (bool): Pause the turn until `agent.approve`.
        external (bool): Never run the body. The turn pauses until `agent.respond`.
    """
    given = _options(**options)

    def decorate(target: Any) -> Any:
        if isinstance(target, ProviderTool):
            raise TypeError(f"{target!r} runs at the provider, so no option of ours can apply.")
        if isinstance(target, ToolSpec):
            return replace(target, **given)
        if not (callable(target) or hasattr(target, "__get__") or _is_stateful(target)):
            raise TypeError(f"@tool takes options by name, as in @tool(name={target!r}).")
        return with_options(target, given)

    return decorate if function is None else decorate(function)


def _options(**options: Any) -> Json:
    known = ("name", "description", "parallel", "timeout", "needs_approval", "external")
    if unknown := [name for name in options if name not in known]:
        raise TypeError(
            f"A tool has no option {unknown[0]!r}. The options are: {', '.join(known)}."
        )
    if (timeout := options.get("timeout")) is not None and not timeout > 0:
        raise ValueError("A tool's timeout must be above 0 seconds, or None.")
    if not isinstance(options.get("needs_approval"), bool | None):
        raise TypeError(
            "needs_approval must be True or False. To decide for each call, raise "
            "PauseToolCall in a before_call hook."
        )
    if not isinstance(options.get("external"), bool | None):
        raise TypeError("external must be True or False.")
    return {name: value for name, value in options.items() if value is not None}


def checked_tools(tools: Any) -> list[Any]:
    """Functions become specs now. Classes wait, since their state may not be there yet."""
    if isinstance(tools, str | dict) or not isinstance(tools, Iterable):
        raise TypeError("tools must be a list, as in tools=[my_function, MyTool(self)].")
    checked = [_checked(item) for item in tools]
    _refuse_duplicates([item for item in checked if isinstance(item, ToolSpec)])
    return checked


def current_specs(tools: list[Any]) -> list[ToolSpec]:
    return _refuse_duplicates([spec for item in tools for spec in _specs(item)])


def current_instructions(tools: list[Any]) -> list[str]:
    """What the tool sources add to the system message, in their order."""
    texts = []
    for item in tools:
        while isinstance(item, WithOptions):
            item = item.__wrapped__
        if hasattr(type(item), "current_instructions") and (text := item.current_instructions()):
            texts.append(text)
    return texts


def _specs(item: Any) -> list[ToolSpec]:
    if isinstance(item, ToolSpec):
        return [item]
    if isinstance(item, WithOptions):
        return [replace(spec, **item._tool_options) for spec in _specs(item.__wrapped__)]
    if isinstance(item, Tool):
        return [spec] if (spec := _class_spec(item)) else []
    options = getattr(type(item), "_tool_options", {})
    return [replace(spec, **options) for one in item.current_tools() for spec in _specs(one)]


def _is_stateful(item: Any) -> bool:
    """Whether it is asked for its definitions before every request."""
    if isinstance(item, WithOptions):
        return _is_stateful(item.__wrapped__)
    return isinstance(item, Tool) or hasattr(type(item), "current_tools")


def _checked(item: Any) -> Any:
    if isinstance(item, type):
        raise TypeError(
            f"tools holds the class {item.__name__}. Pass an instance, as in {item.__name__}(...)."
        )
    if isinstance(item, Tool) and not callable(getattr(item, "main", None)):
        if not options_of([item]).get("external"):
            raise TypeError(f"{type(item).__name__} needs a main() method that runs the call.")
    if isinstance(item, ToolSpec) or _is_stateful(item):
        return item
    if isinstance(item, ProviderTool):
        return ToolSpec(item.name, "", {"type": "object"}, item, runs_at_provider)
    if not callable(item):
        fix = "Pass agent.as_tool(...)" if hasattr(item, "as_tool") else "Use a function or a Tool"
        raise TypeError(f"tools holds a {type(item).__name__}. {fix}.")
    layers = layers_of(item)
    signature = read_signature(layers)
    options = {"name": name_of(layers), "description": signature.description, **_options_in(layers)}
    if options["name"] == "<lambda>":
        raise SchemaError(
            "A tool needs a name, and a lambda has none. Write it with def, or name it "
            "with tool(name=...)(the_lambda)."
        )
    tool_def_gen(options["name"])  # checks the name
    return ToolSpec(
        input_schema=signature.schema,
        implementation=item,
        function=item,
        signature=signature,
        **options,
    )


def _options_in(layers: list[Any]) -> Json:
    is_generator = any(map(inspect.isgeneratorfunction, layers))
    options = {**options_of(layers), "is_generator": is_generator}
    options["context_parameter"] = context_parameter(layers)
    # A Tool's own `main`, passed on its own, still has the options of its class.
    owners = (layer.__self__ for layer in layers if inspect.ismethod(layer))
    for owner in owners:
        if isinstance(owner, Tool) and getattr(owner, "main", None) in layers:
            options = options_of([owner]) | options
    return options


def _class_spec(item: Tool) -> ToolSpec | None:
    definition = item.tool_def()
    if definition is None:
        return None
    function = definition.get("function", definition) if isinstance(definition, dict) else None
    if not isinstance(function, dict) or "name" not in function:
        raise SchemaError(
            f"{type(item).__name__}.tool_def() must return tool_def_gen(...) or None."
        )
    main = getattr(item, "main", lambda: None)  # an external tool needs none
    layers = layers_of(main)
    options = {"name": function["name"], "description": function.get("description") or ""}
    options |= options_of([item]) | _options_in(layers)
    if getattr(item, "needs_approval", False):  # an easy slip, and a costly one to ignore
        options["needs_approval"] = True
    tool_def_gen(options["name"])  # checks the name
    # A copy, so that later changes to the tool's state cannot change what was sent.
    schema = {"type": "object", "properties": {}, **to_jsonable(function.get("parameters") or {})}
    check_schema(schema, f"The tool {options['name']!r}")
    if "required" not in schema:
        parameters, bound = parameters_of(layers)
        optional = bound | {p.name for p in parameters if p.default is not p.empty}
        schema["required"] = [field for field in schema["properties"] if field not in optional]
    options["strict"] = function.get("strict") is True
    return ToolSpec(input_schema=schema, implementation=item, function=main, **options)


def _refuse_duplicates(specs: list[ToolSpec]) -> list[ToolSpec]:
    seen: set[str] = set()
    for spec in specs:
        if spec.name in seen:
            raise SchemaError(
                f"Two tools are named {spec.name!r}. Rename one with @tool(name=...)."
            )
        seen.add(spec.name)
    return specs


def checked_choice(choice: object) -> str:
    if isinstance(choice, dict):
        choice = choice.get("function", choice).get("name")
    if not isinstance(choice, str):
        raise TypeError('tool_choice must be "auto", "none", "required", or the name of a tool.')
    return choice
