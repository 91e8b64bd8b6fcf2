"""What a source of several tools adds to the system message."""

import pytest

from stepframe import tool


class Source:
    def __init__(self, text):
        self.text = text

    def current_tools(self):
        return []

    def current_instructions(self):
        return self.text


@pytest.mark.parametrize("system", ["Be brief.", None])
def test_instructions_follow_the_system_message_in_every_request(system, server, make, via):
    server.script("One.", "Two.")
    sources = [Source("Use metres."), Source(None), tool(timeout=5)(Source("Ask first."))]
    agent = make("direct", system_message=system, tools=sources)
    for question in ("One?", "Two?"):
        via.run(agent, question)
    expected = "\n\n".join(filter(None, [system, "Use metres.", "Ask first."]))
    first, second = (request.body["messages"] for request in server.requests)
    assert first[0] == {"role": "system", "content": expected}
    assert second[:2] == first
    assert "metres" not in agent.messages.to_csv()
