"""A Python type as Pydantic describes and validates it."""

from __future__ import annotations

from contextlib import suppress
from typing import Annotated, Any, get_args, get_origin, get_type_hints

from stepframe._content.values import strict_json
from stepframe._schemas.validation import subschemas
from stepframe._types.json import Json, copy_json, shorten


class PydanticType:
    def __init__(self, hint: Any) -> None:
        import pydantic

        self._adapter: pydantic.TypeAdapter[Any] = pydantic.TypeAdapter(hint)
        # By default Pydantic drops an unknown key, so a misspelt field would take its default.
        self._extra: Any = None if _sets_extra(self._adapter.core_schema) else "forbid"

    def schema(self, mode: Any = "validation") -> Json:
        return tidy(self._adapter.json_schema(mode=mode))

    def validate(self, value: Any) -> Any:
        """JSON values are read as JSON, where even a strict type takes a date as text."""
        if (text := strict_json(value)) is None:
            return self._adapter.validate_python(value, extra=self._extra)
        return self._adapter.validate_json(text, extra=self._extra)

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
    if not hasattr(error, "errors"):
        return shorten(str(error), 2000)
    found = [(".".join(map(str, item["loc"])), item["msg"]) for item in error.errors()[:5]]
    return "; ".join(f"{path}: {message}" if path else message for path, message in found)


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
