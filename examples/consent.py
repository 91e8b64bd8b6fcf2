"""Ask the user in `before_call`. A refusal goes back to the model, and the loop goes on."""

from printing import printable, run, say, show

from stepframe import Agent, CancelToolCall


class NoteKeeper(Agent):
    def __init__(self):
        self.notes = {"shopping": "Milk, eggs", "draft-1": "Dear Sam", "draft-2": "Dear Ada"}
        self.setup("You look after the user's notes.", tools=[self.list_notes, self.delete_note])

    def list_notes(self) -> dict:
        """List the notes by name."""
        return self.notes

    def delete_note(self, name: str) -> str:
        """Delete a note for good."""
        del self.notes[name]
        return f"Deleted {name}."

    def before_call(self, tool, call):
        if call.name == "delete_note":
            answer = input(printable(f"Delete {call.arguments['name']!r}? [y/N] "))
            if answer.strip().lower() not in ("y", "yes"):
                raise CancelToolCall("The user wants to keep this note.")


def main():
    agent = NoteKeeper()
    show(agent.chat("Delete my drafts."))
    say(f"Notes left: {', '.join(agent.notes)}")


if __name__ == "__main__":
    run(main)
