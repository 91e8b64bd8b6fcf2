"""A Python type as Pydantic describes and validates it."""

from __future__ import annotations

from contextlib import suppress
from typing import Annotated, Any, get_args, get_origin, get_type_hints

from stepframe._schemas.validation import subschemas
from stepframe._types.json import Json, copy_json, shorten, strict_json


class PydanticType:
    def __init__(self, hint: Any) -> None:
        import pydantic

        self._adapter: pydantic.TypeAdapter[Any] = pydantic.TypeAdapter(hint)
        self._sets_extra = _sets_extra(self._adapter.core_schema)

    def schema(self, mode: Any = "validation") -> Json:
        return tidy(self._adapter.json_schema(mode=mode))

    def validate(self, value: Any) -> Any:
        """By default Pydantic drops an unknown key, so a misspelt field would take its default."""
        if not self._sets_extra:
            return self._validate(value, "forbid")
        # "forbid" would overrule the models that set `extra`, so it only finds the unknown keys.
        instance = self._validate(value, None)
        try:
            self._validate(value, "forbid")
        except ValueError as error:
            for item in error.errors():  # type: ignore[attr-defined]
                if item["type"] == "extra_forbidden" and _was_dropped(instance, item["loc"]):
                    raise ValueError(_located(item)) from None
        return instance

    def _validate(self, value: Any, extra: Any) -> Any:
        """JSON values are read as JSON, where even a strict type takes a date as text."""
        if (text := strict_json(value)) is None:
            return self._adapter.validate_python(value, extra=extra)
        return self._adapter.validate_json(text, extra=extra)

    def dump(self, instance: Any, **options: Any) -> Any:
        return self._adapter.dump_python(
            instance, mode="json", by_alias=True, warnings=False, **options
        )


def has_own_rules(hint: Any, seen: tuple[Any, ...] = ()) -> bool:
    """Whether the user wrote any part of this type for Pydantic, which then alone judges it."""
    arguments = get_args(hint)
    if get_origin(hint) is Annotated and not all(isinstance(x, str) for x in arguments[1:]):
        return True
    if isinstance(hint, type) and not arguments and hint not in seen:
        if hasattr(hint, "__pydantic_validator__") or hasattr(hint, "__get_pydantic_core_schema__"):
            return True
        with suppress(NameError, TypeError):  # the fields of a dataclass or a TypedDict
            arguments = tuple(get_type_hints(hint, include_extras=True).values())
    elif type(hint).__name__ == "TypeAliasType" and hint not in seen:
        arguments = (hint.__value__,)
    return any(has_own_rules(argument, (*seen, hint)) for argument in arguments)


def explain(error: Exception) -> str:
    """A Pydantic error without its links, or any other error's message."""
    if hasattr(error, "errors"):
        return "; ".join(map(_located, error.errors()[:5]))
    kind = "" if isinstance(error, ValueError) else f"{type(error).__name__}: "
    return shorten(f"{kind}{error}", 2000)


def _located(item: Json) -> str:
    path = ".".join(map(str, item["loc"]))
    return f"{path}: {item['msg']}" if path else str(item["msg"])


def _was_dropped(owner: Any, path: tuple[Any, ...]) -> bool:
    """Whether the key at this path was given to a model that neither has it nor sets `extra`."""
    for step in path[:-1]:
        owner = _children(owner).get(step, owner)  # a step may only name a union's member
    is_closed = hasattr(owner, "model_config") and not owner.model_config.get("extra")
    return is_closed and path[-1] not in _children(owner)


def _children(value: Any) -> dict[Any, Any]:
    if isinstance(value, list | tuple | dict):
        return value if isinstance(value, dict) else dict(enumerate(value))
    fields = getattr(type(value), "model_fields", {}).items()
    return {key: getattr(value, name) for name, field in fields for key in (name, field.alias)}


def _sets_extra(core_schema: Any) -> bool:
    if isinstance(core_schema, dict):
        return core_schema.get("extra_fields_behavior") in ("allow", "ignore") or any(
            map(_sets_extra, core_schema.values())
        )
    return isinstance(core_schema, list | tuple) and any(map(_sets_extra, core_schema))


def tidy(schema: Json) -> Json:
    """Pydantic's schema without titles, closed to unknown keys, and with only recursive refs."""
    for node, _ in subschemas(schema):
        node.pop("title", None)
        if "properties" in node:
            node.setdefault("additionalProperties", False)
    definitions, recursive = schema.pop("$defs", {}), set()

    def inline(part: Json, within: tuple[str, ...]) -> None:
        for node, _ in list(subschemas(part)):
            if name := node.get("$ref", "").rpartition("/")[2]:
                if name in within:
                    recursive.add(name)
                    continue
                inline(body := copy_json(definitions[name]), (*within, name))
                node.pop("discriminator", None)
                node.update({**body, **node})
                del node["$ref"]
            node.pop("discriminator", None)  # its mapping names definitions that are now gone

    inline(schema, ())
    return {**schema, "$defs": definitions} if recursive else schema
