"""What Gemini refuses."""

import base64

from ..protocols.gemini import declarations, get, is_before_3
from ..signing import verify
from .common import require, require_match
from .schemas import check_gemini_output, check_openapi

SKIP = "skip_thought_signature_validator"
PLACEHOLDERS = (SKIP, base64.b64encode(SKIP.encode()).decode())


def check(request, server):
    body, old = request.body, is_before_3(request.model)
    contents = body["contents"]
    require(contents and all(c["parts"] for c in contents), "contents.parts must not be empty")
    _check_responses(contents, old)
    _check_signatures(contents, old, server.memory)
    _check_declarations(request)
    _check_built_in_tools(request, old)
    config = get(body, "generationConfig") or {}
    check_openapi(get(config, "responseSchema") or {}, "response_schema")
    check_gemini_output(get(config, "responseJsonSchema") or {})
    require(
        not (old and request.tools and get(config, "responseMimeType") == "application/json"),
        "Function calling with a response mime type: 'application/json' is unsupported",
    )


def _check_built_in_tools(request, old):
    body = request.body
    names = ("googleSearch", "codeExecution", "urlContext")
    given = [get(tool, name) for tool in body.get("tools") or () for name in names]
    for tool in body.get("tools") or ():
        require(not {"type", "name"} & tool.keys(), "Unknown name at 'tools[0]'")
    if not (given := [settings for settings in given if settings is not None]):
        return
    for settings in given:
        require(not {"max_uses", "allowed_domains"} & settings.keys(), "Unknown name in a tool")
    is_json = get(get(body, "generationConfig") or {}, "responseMimeType") == "application/json"
    require(not (old and is_json), "Tool use with a response mime type is unsupported")
    if request.tools:
        config = get(body, "toolConfig") or {}
        require(not old, "Built-in tools and Function Calling cannot be combined")
        require(
            get(config, "includeServerSideToolInvocations"),
            "Please enable tool_config.include_server_side_tool_invocations",
        )


def _having(content, key):
    return [part for part in content["parts"] if get(part, key)]


def _check_responses(contents, old):
    waiting = 0
    for content in [*contents, {"parts": []}]:
        results = [get(part, "functionResponse") for part in _having(content, "functionResponse")]
        images = len(_having(content, "inlineData")) if old and results else 0
        require(
            len(results) + images == waiting,
            "the number of function response parts must equal the number of function call parts",
        )
        for result in results:
            require(result.get("name"), "function_response.name: Name cannot be empty")
            require(isinstance(result["response"], dict), "response must be a JSON object")
            require(not _holds_ref(result["response"]), "$ref in a response names no media part")
        waiting = len(_having(content, "functionCall"))


def _holds_ref(value):
    if isinstance(value, dict):
        return "$ref" in value or any(map(_holds_ref, value.values()))
    return isinstance(value, list) and any(map(_holds_ref, value))


def _check_signatures(contents, old, memory):
    unsigned = False
    for content in contents:
        for part in _having(content, "thoughtSignature"):
            given = get(part, "thoughtSignature")
            value = given.replace("-", "+").replace("_", "/")  # either base64 alphabet will do
            known = given in PLACEHOLDERS or memory.sent_raw(given) or memory.sent_raw(value)
            valid = known or verify(value, "gemini")
            require(valid, "Corrupted thought signature")
        if calls := _having(content, "functionCall"):
            unsigned = unsigned or not get(calls[0], "thoughtSignature")
        elif content.get("role") != "model" and not _having(content, "functionResponse"):
            unsigned = False  # only the current turn is checked
    require(old or not unsigned, "Function call is missing a thought_signature")


def _check_declarations(request):
    require(len(request.tools) <= 512, "at most 512 function declarations are allowed")
    require_match("[a-zA-Z_][a-zA-Z0-9_.:-]{0,127}", request.tools, "function name")
    for declaration in declarations(request.body):
        openapi, schema = declaration.get("parameters"), get(declaration, "parametersJsonSchema")
        require(not (openapi and schema), "send parameters or parametersJsonSchema, not both")
        check_openapi(openapi or {}, f"parameters of {declaration['name']!r}")
        names = (openapi or schema or {}).get("properties") or ()
        check_gemini_output(schema or {})
        require_match("[a-zA-Z_][a-zA-Z0-9_]{0,63}", names, "parameter name")
