"""Two agents debate. Each keeps its own history, in which the other is the user."""

from printing import run, say, show

from stepframe import Agent

MOTION = "Cities should ban cars from their centres."
ROUNDS = 2


def main():
    speakers = {
        side: Agent(f"Argue {side} this motion, in three sentences a turn: {MOTION}")
        for side in ("for", "against")
    }
    speech = "Open the debate."
    for _ in range(ROUNDS):
        for side, agent in speakers.items():
            say(f"\n{side.capitalize()}: ", end="")
            speech = show(agent.chat(speech))


if __name__ == "__main__":
    run(main)
