"""Answer a question from a PDF, with citations: pdf_questions.py report.pdf "What changed?"

Claude cites the passages that it uses. Other models answer with no citations of the document.
"""

import argparse
import os
from pathlib import Path

from printing import run, show

from stepframe import Agent


def main():
    parser = argparse.ArgumentParser(description="Answer a question from a PDF.")
    parser.add_argument("pdf", type=Path)
    parser.add_argument("question", nargs="?", default="What are its three main points?")
    args = parser.parse_args()
    model = os.environ.get("STEPFRAME_MODEL", "anthropic/claude-haiku-4-5")
    agent = Agent("Answer from the document alone.", model, citations=True)
    show(agent.chat([args.pdf, args.question]))


if __name__ == "__main__":
    run(main, [ValueError])
