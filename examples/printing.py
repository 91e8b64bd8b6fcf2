"""How the examples write to the terminal."""

import re
import sys

from stepframe import StepframeError


def printable(text):
    """Control characters from a model or a tool could take over the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "?", str(text))


def say(text="", end="\n"):
    print(printable(text), end=end, flush=True)


def show(deltas):
    """Print a turn as it streams, and return its final answer."""
    in_text = False
    for delta in deltas:
        if in_text and delta["type"] != "text":
            say()
        in_text = delta["type"] == "text"
        if delta["type"] == "text":  # a plan before some calls, or the answer
            say(delta["delta"], end="")
        elif delta["type"] == "tool_call":
            say(f"  call    {delta['name']} {delta['arguments']}")
        elif delta["type"] == "tool_response":
            say(f"  {delta['status']:7} {delta['response']}")
        elif delta["type"] == "provider_tool" and delta["done"]:
            say(f"  ran     {delta['name']} {delta['arguments']}")
        elif delta["type"] == "citation":
            sources = ", ".join(f"{source['name']} ({source['id']})" for source in delta["sources"])
            say(f'  cites   "{delta["text"]}" [{delta["start"]}:{delta["end"]}] from {sources}')
        elif delta["type"] == "done" and delta["reason"] != "stop":
            say(f"  ended   {delta['reason']}")
    return delta["text"]


def run(main, errors=()):
    """Call `main`, and report a foreseen failure, such as a missing key, with no traceback."""
    try:
        main()
    except (StepframeError, *errors) as error:
        sys.exit(printable(error))
    except (KeyboardInterrupt, EOFError):
        sys.exit("\nStopped.")
