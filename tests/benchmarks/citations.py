"""How often does the local model follow the citation markers?

    python tests/benchmarks/citations.py [--off | --remind] [--api-base URL]

Each question goes to a fresh agent. Keep them out of any tuning of the instruction.
"""

import argparse
import re
import sys
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Literal

import pandas as pd

from stepframe import Agent

sys.path.insert(0, str(Path(__file__).parents[2] / "examples"))
from local_model import SETTINGS, remind, serve
from printing import say

SYSTEM = (
    "You are an expert in composing functions. You help a shop's staff. "
    "Make a tool call to look up the facts before you answer. Keep answers to one sentence."
)
QUESTIONS = [  # each with the facts that a right answer holds
    ("Where is order 1042?", ["Rotterdam"]),
    ("Which carrier has order 1077?", ["PostNord"]),
    ("Where are orders 1042 and 1077 now?", ["Rotterdam", "Malmo"]),
    ("How many kettles are in stock?", ["37"]),
    ("What does a toaster cost?", [r"\b42"]),
    ("Which is cheaper, a kettle or a blender, and what does it cost?", ["kettle", "29"]),
    ("Can I sell a blender today? Check the stock.", ["out of stock|no |not |0"]),
    ("What is our policy on returns?", ["45 days"]),
    ("How long does our warranty policy cover a product?", ["three years"]),
    ("Under our shipping policy, when is delivery free?", ["60"]),
    ("Which branch had the highest sales last week?", ["Harbour"]),
    ("What were last week's sales at the Airport branch?", ["9,?100"]),
    ("On which day does order 1042 arrive?", ["Friday"]),
    ("Who is delivering order 1042?", ["DHL"]),
    ("When will order 1077 be here?", ["Monday"]),
    ("How many toasters do we have left?", [r"\b8\b|eight"]),
    ("What is the price of a blender?", ["65"]),
    ("Does our returns policy ask for any proof of purchase?", ["receipt"]),
    ("What does our warranty policy leave out?", ["batteries"]),
    ("Which branch sold the least last week?", ["Airport"]),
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


def ask(question, facts, **settings):
    tools = [track_order, look_up_product, read_policy, weekly_sales]
    agent = Agent(SYSTEM, tools=tools, **SETTINGS | settings)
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
    parser.add_argument("--off", action="store_true", help="the baseline, with no citations")
    parser.add_argument("--remind", action="store_true", help="ask again after the newest result")
    args = parser.parse_args()
    hooks = [partial(remind, form="like this: The answer is {}.")] if args.remind else []
    with nullcontext(args.api_base) if args.api_base else serve() as url:
        outcomes = pd.DataFrame(
            ask(*pair, citations=not args.off, api_base=url, before_step=hooks)
            for pair in QUESTIONS
        )
    say(f"\nOf {len(outcomes)} answers:\n{outcomes.sum().to_string()}")


if __name__ == "__main__":
    main()
