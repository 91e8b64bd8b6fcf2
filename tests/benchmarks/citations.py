"""How often does the local model follow the citation markers?

    python tests/benchmarks/citations.py [--api-base URL]

Each question goes to a fresh agent. Keep them out of any tuning of the instruction.
"""

import argparse
import re
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Literal

import pandas as pd

from stepframe import Agent

sys.path.insert(0, str(Path(__file__).parents[2] / "examples"))
from calendar_assistant import LOCAL  # noqa: E402
from local_model import serve  # noqa: E402
from printing import say  # noqa: E402

SYSTEM = "You help a shop's staff by making tool calls. Keep answers to one or two sentences."
QUESTIONS = [  # each with the facts that a right answer holds
    ("Where is order 1042?", ["Rotterdam"]),
    ("Which carrier has order 1077?", ["PostNord"]),
    ("Where are orders 1042 and 1077 now?", ["Rotterdam", "Malmo"]),
    ("How many kettles are in stock?", ["37"]),
    ("What does a toaster cost?", ["42"]),
    ("Which is cheaper, a kettle or a blender, and what does it cost?", ["kettle", "29"]),
    ("Can I sell a blender today? Check the stock.", ["stock"]),
    ("What is our policy on returns?", ["45 days"]),
    ("How long does our warranty policy cover a product?", ["three years"]),
    ("Under our shipping policy, when is delivery free?", ["60"]),
    ("Which branch had the highest sales last week?", ["Harbour"]),
    ("What were last week's sales at the Airport branch?", ["9,?100"]),
]
MARKER = re.compile(r"</?\s*src|\bsrc\s+id", re.IGNORECASE)


def track_order(number: int) -> dict:
    """Look up an order."""
    return {
        1042: {"location": "Rotterdam", "carrier": "DHL", "arrives": "Friday"},
        1077: {"location": "Malmo", "carrier": "PostNord", "arrives": "Monday"},
    }[number]


def look_up_product(name: str) -> dict:
    """A product's price and stock."""
    products = {"kettle": (29, 37), "toaster": (42, 8), "blender": (65, 0)}
    price, stock = products[name.lower().removesuffix("s")]
    return {"name": name, "price_eur": price, "in_stock": stock}


def read_policy(topic: Literal["returns", "warranty", "shipping"]) -> str:
    """The text of one of the shop's policies."""
    return {
        "returns": "Unused goods can be returned within 45 days. A receipt is needed.",
        "warranty": "Every product is covered for three years. Batteries are not covered.",
        "shipping": "Delivery costs 5 EUR, and is free for orders over 60 EUR.",
    }[topic]


def weekly_sales() -> pd.DataFrame:
    """Last week's sales at every branch."""
    return pd.DataFrame({"branch": ["Centre", "Harbour", "Airport"], "eur": [12400, 15800, 9100]})


def ask(question, facts, api_base):
    tools = [track_order, look_up_product, read_policy, weekly_sales]
    agent = Agent(SYSTEM, tools=tools, citations=True, api_base=api_base, **LOCAL)
    deltas = list(agent.chat(question))
    answer = deltas[-1]["text"]
    streamed = "".join(delta["delta"] for delta in deltas if delta["type"] == "text")
    cited = [delta for delta in deltas if delta["type"] == "citation"]
    say(f"{question}\n  {answer!r}\n  cited: {[(c['text'], source_names(c)) for c in cited]}")
    return {
        "got a tool result": any(delta.get("status") == "ok" for delta in deltas),
        "holds the facts": all(re.search(fact, answer, re.IGNORECASE) for fact in facts),
        "has a valid citation": any(answer[c["start"] : c["end"]] == c["text"] for c in cited),
        "cites a span with a fact": any(
            re.search(fact, c["text"], re.IGNORECASE) for c in cited for fact in facts
        ),
        "shows a marker": bool(MARKER.search(streamed)),
    }


def source_names(citation):
    return [source["name"] for source in citation["sources"]]


def main():
    parser = argparse.ArgumentParser(description="Measure citations on the local model.")
    parser.add_argument("--api-base", help="a server that is already running")
    api_base = parser.parse_args().api_base
    with nullcontext(api_base) if api_base else serve() as url:
        outcomes = pd.DataFrame(ask(question, facts, url) for question, facts in QUESTIONS)
    say(f"\nOf {len(outcomes)} answers:\n{outcomes.sum().to_string()}")


if __name__ == "__main__":
    main()
