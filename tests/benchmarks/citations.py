"""Do citations cost the local model answers, and do they point at the right result?

    python tests/benchmarks/citations.py [--local [--api-base URL]]

Each question goes to a fresh agent, with citations off and on. Do not tune on these questions.
Without `--local` it replays the recorded run.
"""

import argparse
import re
import sys
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Literal

import pandas as pd

from stepframe import Agent
from stepframe.experiments import evaluate

sys.path.insert(0, str(Path(__file__).parents[2] / "examples"))
from local_model import LocalModelError, recorded
from printing import run, say

RECORDING = Path(__file__).with_name("recordings") / "citations.jsonl"
SYSTEM = (
    "You are an expert in composing functions. You help a shop's staff. "
    "Make a tool call to look up the facts before you answer. Keep answers to one sentence."
)
QUESTIONS = [  # each with the facts of a right answer, and words of the calls that give them
    ("Where is order 1042?", ["Rotterdam"], ["1042"]),
    ("Which carrier has order 1077?", ["PostNord"], ["1077"]),
    ("Where are orders 1042 and 1077 now?", ["Rotterdam", "Malmo"], ["1042", "1077"]),
    ("How many kettles are in stock?", ["37"], ["kettle"]),
    ("What does a toaster cost?", [r"\b42"], ["toaster"]),
    (
        "Which is cheaper, a kettle or a blender, and what does it cost?",
        ["kettle", "29"],
        ["kettle", "blender"],
    ),
    ("Can I sell a blender today? Check the stock.", ["out of stock|no |not |0"], ["blender"]),
    ("What is our policy on returns?", ["45 days"], ["returns"]),
    ("How long does our warranty policy cover a product?", ["three years"], ["warranty"]),
    ("Under our shipping policy, when is delivery free?", ["60"], ["shipping"]),
    ("Which branch had the highest sales last week?", ["Harbour"], ["weekly_sales"]),
    ("What were last week's sales at the Airport branch?", ["9,?100"], ["weekly_sales"]),
    ("On which day does order 1042 arrive?", ["Friday"], ["1042"]),
    ("Who is delivering order 1042?", ["DHL"], ["1042"]),
    ("When will order 1077 be here?", ["Monday"], ["1077"]),
    ("How many toasters do we have left?", [r"\b8\b|eight"], ["toaster"]),
    ("What is the price of a blender?", ["65"], ["blender"]),
    ("Does our returns policy ask for any proof of purchase?", ["receipt"], ["returns"]),
    ("What does our warranty policy leave out?", ["batteries"], ["warranty"]),
    ("Which branch sold the least last week?", ["Airport"], ["weekly_sales"]),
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


def make_agent(**settings):
    tools = [track_order, look_up_product, read_policy, weekly_sales]
    return Agent(SYSTEM, tools=tools, **settings)


def facts_of(question, result, agent):
    """What one turn shows. A citation is right if its sources are all among `calls`."""
    _, facts, calls = question
    rows = agent.messages
    said = "".join(rows.content[rows.role == "assistant"])
    results = rows[(rows.role == "tool") & (rows.status == "ok")]
    wanted = {
        row.content["id"]
        for row in results.itertuples()
        if any(word in f"{row.tool} {row.arguments}".lower() for word in calls)
    }
    cited = result.citations
    right = [c for c in cited if {source["id"] for source in c["sources"]} <= wanted]
    return {
        "answers with a tool result": not results.empty,
        "right answers": all(re.search(fact, result.text, re.IGNORECASE) for fact in facts),
        "answers that cite the right result": bool(right),
        "answers that cite a fact asked for": any(
            re.search(fact, c["text"], re.IGNORECASE) for c in right for fact in facts
        ),
        "answers that show a marker": bool(MARKER.search(said)),
        "citations": len(cited),
        "citations by markers": sum(c["by"] == "model" for c in cited),
        "wrong citations": len(cited) - len(right),
    }


def measure(settings, **arguments):
    """The evaluation of right answers, and each variant's totals. A failed row adds to none."""
    found = {"off": [], "on": []}

    def make_variant(name):
        agent = make_agent(citations=name == "on", **settings)
        agent.variant = name
        return agent

    def score(question, result, agent):
        found[agent.variant].append(facts := facts_of(question, result, agent))
        return facts["right answers"]

    variants = {name: partial(make_variant, name) for name in found}
    evaluation = evaluate(variants, QUESTIONS, prompt=itemgetter(0), score=score, **arguments)
    return evaluation, pd.DataFrame({name: pd.DataFrame(found[name]).sum() for name in found})


def main():
    parser = argparse.ArgumentParser(description="Measure citations on the local model.")
    parser.add_argument("--local", action="store_true", help="run the model, and record it anew")
    parser.add_argument("--api-base", help="with --local: a server that is already running")
    args = parser.parse_args()
    with recorded(RECORDING, args.local, args.api_base) as settings:
        evaluation, totals = measure(settings, concurrency=1)
    for row in evaluation.rows.fillna({"text": "", "error": ""}).itertuples():
        say(f"{row.score:.0f} {row.variant:3} {QUESTIONS[row.item][0]} -> {row.error or row.text}")
    say(f"\n{evaluation}\n\nOf {len(QUESTIONS)} questions:\n{totals}")


if __name__ == "__main__":
    run(main, [LocalModelError])
