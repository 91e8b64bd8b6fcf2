"""Summarise a text of any length: each request holds one chunk and the summary so far."""

import argparse
import textwrap
from pathlib import Path

from printing import run, say

from stepframe import Agent

CHUNK_CHARS = 6000


class Summariser(Agent):
    def __init__(self, text):
        self.chunks = textwrap.wrap(text, CHUNK_CHARS, replace_whitespace=False)
        self.done, self.summary = 0, "(nothing yet)"
        self.setup("Rewrite the summary so that it also covers the next part, in 200 words.")

    def before_step(self, step):
        prompt = f"Summary so far:\n{self.summary}\n\nNext part:\n{self.chunks[self.done]}"
        step.messages = [step.messages[0], {"role": "user", "content": prompt}]

    def after_step(self, step):
        self.done, self.summary = self.done + 1, step.text
        say(f"Read part {self.done} of {len(self.chunks)}.")
        if self.done < len(self.chunks):
            step.again()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="a UTF-8 text file")
    file = parser.parse_args().file
    text = file.read_text(encoding="utf-8", errors="replace")
    if not text.strip():
        parser.error(f"{file} has no text to summarise")
    say(Summariser(text).run("Summarise the text.").text)


if __name__ == "__main__":
    run(main, [OSError])
