"""A terminal chatbot. The agent remembers the conversation; an empty line or Ctrl-D ends it."""

from contextlib import suppress

from printing import run, show

from stepframe import Agent


def main():
    agent = Agent("You are a friendly assistant. Keep your answers short.")
    with suppress(EOFError):
        while message := input("> ").strip():
            show(agent.chat(message))


if __name__ == "__main__":
    run(main)
