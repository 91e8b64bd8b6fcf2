"""The subsets of JSON Schema that vendors take."""

from .common import require

BOUNDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
LENGTHS = {"minLength", "maxLength", "maxItems"}
CONDITIONS = {"allOf", "not", "if", "then", "else", "dependentRequired", "dependentSchemas"}
FORMATS = {"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}
OPENAPI = {
    *("type", "format", "title", "description", "nullable", "default", "example", "enum", "anyOf"),
    *("items", "minItems", "maxItems", "minLength", "maxLength", "pattern", "minimum", "maximum"),
    *("properties", "required", "minProperties", "maxProperties", "propertyOrdering"),
}


def children(node):
    found = [node.get(key) for key in ("items", "additionalProperties")]
    for key in ("properties", "$defs", "definitions"):
        found += (node.get(key) or {}).values()
    for key in ("anyOf", "oneOf", "allOf", "prefixItems"):
        found += node.get(key) or ()
    return [child for child in found if isinstance(child, dict)]


def walk(node):
    yield node
    for child in children(node):
        yield from walk(child)


def is_object(node):
    kind = node.get("type")
    return "properties" in node or "object" in (kind if isinstance(kind, list) else [kind])


def forbid(node, keys, where):
    found = sorted(node.keys() & keys)
    require(not found, f"{where}: {found} is not permitted")


def has_cycle(root, follow=children):
    """Whether a local $ref leads back to itself along the edges that `follow` gives."""
    cleared = set()

    def visit(node, path):
        ref = node.get("$ref", "")
        if ref in path:
            return True
        if ref.startswith("#") and ref not in cleared:
            target = root
            for key in ref.split("/")[1:]:
                target = target[int(key) if isinstance(target, list) else key]
            if visit(target, path | {ref}):
                return True
            cleared.add(ref)
        return any(visit(child, path) for child in follow(node))

    return visit(root, {"#"})


def require_items(schema, where):
    for node in walk(schema):
        is_array = str(node.get("type")).lower() == "array"
        require(
            not is_array or isinstance(node.get("items"), dict), f"{where}: array missing items"
        )


def _require_closed(node, where):
    closed = not is_object(node) or node.get("additionalProperties") is False
    require(closed, f"{where}: 'additionalProperties' must be false on each object")


def _levels(node):
    return is_object(node) + max(map(_levels, children(node)), default=0)


def check_openai_strict(schema, where):
    require(schema.get("type") == "object", f"{where}: the root must be an object")
    names, values = [], []
    for node in walk(schema):
        forbid(node, CONDITIONS, where)
        _require_closed(node, where)
        properties, enum = node.get("properties", {}), node.get("enum", [])
        optional = sorted(properties.keys() - set(node.get("required", ())))
        require(not optional, f"{where}: 'required' must include {optional}")
        require("$ref" not in node or len(node) == 1, f"{where}: $ref cannot have siblings")
        require(node.get("format", "date") in FORMATS, f"{where}: unsupported format")
        require(len(enum) <= 250 or _size(enum) <= 15_000, f"{where}: an enum is too long")
        names += properties
        values += enum
    require(len(names) <= 5000, f"{where}: more than 5000 properties")
    require(len(values) <= 1000, f"{where}: more than 1000 enum values")
    require(_size(names + values) <= 120_000, f"{where}: more than 120000 characters")
    require(_levels(schema) <= 10, f"{where}: more than 10 levels of nesting")


def _size(values):
    return sum(len(str(value)) for value in values)


def check_anthropic_strict(schemas):
    """`schemas` maps a place in the request to its schema; some limits cover them all."""
    optional = unions = 0
    for where, schema in schemas.items():
        for node in walk(schema):
            forbid(node, {"oneOf", "not"} | BOUNDS | LENGTHS, where)
            _require_closed(node, where)
            require(node.get("$ref", "#").startswith("#"), f"{where}: external $ref")
            require(node.get("minItems", 0) <= 1, f"{where}: minItems must be 0 or 1")
            for name, child in node.get("properties", {}).items():
                optional += name not in node.get("required", ())
                unions += "anyOf" in child or isinstance(child.get("type"), list)
        require(not has_cycle(schema), f"{where}: recursive schemas are not supported")
    require(optional <= 24, f"Schemas contains too many optional parameters ({optional})")
    require(unions <= 16, f"Schemas contains too many parameters with union types ({unions})")


def check_openapi(schema, where):
    require_items(schema, where)
    for node in walk(schema):
        # Gemini also takes each key in snake case.
        known = {key.lower() for key in OPENAPI}
        forbid(node, {key for key in node if key.replace("_", "").lower() not in known}, where)
        require(isinstance(node.get("type", ""), str), f"{where}: type cannot be a list")


def check_gemini_output(schema):
    def required(node):
        return [v for k, v in node.get("properties", {}).items() if k in node.get("required", ())]

    for node in walk(schema):
        if "$ref" in node:
            forbid(node, {key for key in node if not key.startswith("$")}, "beside $ref")
    require(not has_cycle(schema, required), "a cycle must pass through an optional property")
