"""Seeing through decorators, partials and bound methods to the function that they wrap.

A tool's options and its bound arguments can sit on any layer, so every layer is read.
"""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from contextlib import suppress
from functools import partial, update_wrapper
from inspect import Parameter
from types import FunctionType
from typing import Any

from stepframe._types.errors import SchemaError
from stepframe._types.json import Json

_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
_MAX_LAYERS = 100


class WithOptions:
    """Holds the options of something that cannot be copied, and otherwise acts as that thing."""

    def __init__(self, wrapped: Any, options: Json) -> None:
        self.__wrapped__, self._tool_options = wrapped, options

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.__wrapped__(*args, **kwargs)

    def __get__(self, instance: Any, owner: type | None = None) -> WithOptions:
        bind = getattr(type(self.__wrapped__), "__get__", None)
        if bind is None or inspect.ismethod(self.__wrapped__):
            return self
        return WithOptions(bind(self.__wrapped__, instance, owner), self._tool_options)

    def __getattr__(self, name: str) -> Any:
        if name == "__wrapped__":  # not set yet, while unpickling
            raise AttributeError(name)
        return getattr(self.__wrapped__, name)


def with_options(target: Any, options: Json) -> Any:
    """A copy that has these options, so that the original can be a tool with other ones."""
    merged = _own_options(target) | options
    if isinstance(target, type):
        names = {key: getattr(target, key) for key in ("__module__", "__qualname__", "__doc__")}
        copy: Any = type(target)(target.__name__, (target,), names)
    elif type(target) is FunctionType:
        parts = (target.__globals__, None, target.__defaults__, target.__closure__)
        copy = update_wrapper(FunctionType(target.__code__, *parts), target)
        copy.__kwdefaults__ = target.__kwdefaults__
    else:
        return WithOptions(target, options)
    copy._tool_options = merged
    return copy


def layers_of(function: Any) -> list[Any]:
    """The callable, then what it wraps, and so on down to the function that does the work."""
    layers = [function]
    while (inner := _inner(layers[-1])) is not None:
        layers.append(inner)
        if len(layers) > _MAX_LAYERS:
            raise SchemaError(f"The tool {function!r:.80} wraps itself, so it cannot be read.")
    return layers


def options_of(layers: list[Any]) -> Json:
    """The options of all layers. Where two disagree, the outer one wins."""
    options: Json = {}
    for layer in reversed(layers):
        if inspect.ismethod(layer):
            names = (getattr(inner, "__name__", "") for inner in (layer, layers[-1]))
            options = _overridden_options(layer.__self__, set(names)) | options
        else:
            options |= _own_options(layer)
    return options


def name_of(layers: list[Any]) -> str:
    for layer in layers:
        name = getattr(layer, "__name__", None)
        if inspect.ismethod(layer) or _is_unnamed_wrapper(layer):
            continue
        if isinstance(name, str):
            if not name.startswith("partial("):  # as Pydantic's `validate_call` names one
                return name
        elif not (isinstance(layer, partial) or hasattr(layer, "__wrapped__") or _hidden(layer)):
            break
    return type(layer).__name__


def _is_unnamed_wrapper(layer: Any) -> bool:
    """Whether it wraps something under the name of its own `def`, such as "wrapper"."""
    has_own_name = inspect.isfunction(layer) and layer.__name__ == layer.__code__.co_name
    return has_own_name and _inner(layer) is not None


def docstring_of(layers: list[Any]) -> str:
    """The outermost docstring. A callable object has two: its class's and its `__call__`'s."""
    found: list[str] = []
    for layer in layers:
        text = layer.__doc__
        if text in (partial.__doc__, WithOptions.__doc__) or _hidden(layer):
            text = None  # `functools.wraps` copies those too
        if inspect.ismethod(layer) and layer.__name__ != "__call__":
            text = text or inspect.getdoc(layer)  # that of the method which it overrides
        if isinstance(text, str) and text.strip():
            found.append(inspect.cleandoc(text))
            if inspect.isroutine(layer) or hasattr(layer, "__wrapped__"):
                break
    return "\n\n".join(found)


def parameters_of(layers: list[Any]) -> tuple[list[Parameter], set[str]]:
    """The parameters that a caller may still give, and the names of those that are bound."""
    source = next((at for at, layer in enumerate(layers) if _declares_parameters(layer)), -1)
    parameters = list(inspect.signature(layers[source], follow_wrapped=False).parameters.values())
    bound = {name for layer in layers if isinstance(layer, partial) for name in layer.keywords}
    for layer in layers[:source]:
        count = len(layer.args) if isinstance(layer, partial) else inspect.ismethod(layer)
        for _ in range(count):
            if parameters and parameters[0].kind not in _VARIADIC:
                del parameters[0]
    return [parameter for parameter in parameters if parameter.name not in bound], bound


def _inner(layer: Any) -> Any:
    if inspect.ismethod(layer):
        return layer.__func__
    if isinstance(layer, partial):
        return layer.func
    if (wrapped := getattr(layer, "__wrapped__", None) or _hidden(layer)) is not None:
        return wrapped
    call = inspect.getattr_static(type(layer), "__call__", None)
    return layer.__call__ if call is not None and not isinstance(call, _SLOT) else None


_SLOT = type(type.__dict__["__call__"])  # of a callable that is written in C


def _hidden(layer: Any) -> Any:
    """What a wrapper holds, if it passes everything on and does not use `functools.wraps`."""
    function = layer if inspect.isroutine(layer) else type(layer).__call__
    if type(function) is not FunctionType or hasattr(layer, "__wrapped__"):
        return None
    code = function.__code__
    named = code.co_varnames[function is not layer : code.co_argcount]
    needs_keyword = code.co_kwonlyargcount > len(function.__kwdefaults__ or ())
    if {*named} - {"self", "cls"} or needs_keyword or not code.co_flags & inspect.CO_VARKEYWORDS:
        return None
    held = {id(one): one for one in _held_by(layer) if callable(one) and not isinstance(one, type)}
    held.pop(id(layer), None)
    tools = list(filter(_is_tool, held.values()))
    if len(tools) > 1:
        raise SchemaError(
            f"{function.__qualname__} holds several tools, so it is unclear whose options apply. "
            "Decorate it with functools.wraps(the_tool)."
        )
    # Around a function with no options, only a bare `(*args, **kwargs)` is surely a decorator.
    is_decorator = len(held) == 1 and code.co_flags & inspect.CO_VARARGS and not function.__doc__
    return next(iter(held.values() if is_decorator else tools), None)


def _held_by(wrapper: Any) -> Iterator[Any]:
    for cell in getattr(wrapper, "__closure__", None) or ():
        with suppress(ValueError):  # the variable has no value yet
            yield cell.cell_contents
    yield from getattr(wrapper, "__dict__", {}).values()


def _is_tool(held: Any) -> bool:
    """Whether calling it past its options, or past its bound keywords, would lose something."""
    try:
        layers = layers_of(held)
    except RecursionError:  # functions that hold one another
        return False
    return bool(options_of(layers)) or any(isinstance(x, partial) and x.keywords for x in layers)


def _declares_parameters(layer: Any) -> bool:
    if inspect.ismethod(layer) or isinstance(layer, partial | WithOptions):
        return False
    if getattr(layer, "__signature__", None) is not None:
        return True
    variadic = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS
    return type(layer) is FunctionType and not layer.__code__.co_flags & variadic


def _own_options(layer: Any) -> Json:
    options = getattr(layer, "_tool_options", None)
    options = options if isinstance(options, dict) else {}
    if getattr(layer, "needs_approval", None) is True:  # an easy slip, and costly to ignore
        return options | {"needs_approval": True}
    return options


def _overridden_options(owner: Any, names: set[str]) -> Json:
    """A method keeps the options of those that it overrides, as a `Tool` subclass does."""
    options: Json = {}
    for base in reversed((owner if isinstance(owner, type) else type(owner)).__mro__):
        for name in names & vars(base).keys():
            for layer in reversed(layers_of(vars(base)[name])):
                options |= _own_options(layer)
    return options
