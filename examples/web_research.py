"""Answer a question from the web, with the provider's own search, and list the pages it cites."""

import sys

from printing import run, say, show

from stepframe import Agent
from stepframe.provider_tools import WebSearch

QUESTION = "What is new in the latest stable release of Python?"


def main():
    agent = Agent(
        "Search the web before you answer. Answer in a few sentences, from what you found.",
        tools=[WebSearch()],
    )
    show(agent.chat(" ".join(sys.argv[1:]) or QUESTION))

    citations = [one for cited in agent.messages.citations.dropna() for one in cited]
    pages = {source["url"]: source["title"] for one in citations for source in one["sources"]}
    say("\nSources:" if pages else "\nThe answer cites no page.")
    for number, (url, title) in enumerate(pages.items(), 1):
        say(f"  {number}. {title}: {url}")
    if (usd := agent.usage["usd"]) is not None:
        say(f"{'About' if agent.usage['estimated'] else 'Cost:'} ${usd:.4f}")


if __name__ == "__main__":
    run(main)
