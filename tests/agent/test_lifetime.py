"""An agent's end, however it comes, keeps the last edit; and an agent is never copied."""

import asyncio
import builtins
import copy
import gc
import os
import pickle
import sys

import pytest
from fake_provider.client_side import finish_program, start_program
from support.stores import db  # noqa: F401

from stepframe import Agent, HistoryError, ToolCall
from stepframe._storage.database import database_at
from stepframe.testing import ScriptedModel

# ruff: noqa: F811


def edited(db, kind=Agent):
    agent = kind(model=ScriptedModel("Hello.", "Again, hello."), db=db, session="ada")
    agent.run("Hi.")
    agent.messages.loc[0, "content"] = "Edited."
    return agent


def first_row(db):
    return Agent(db=db, session="ada").messages.content[0]


@pytest.fixture
def no_collections():
    gc.disable()
    yield
    gc.enable()


def test_dropping_an_agent_stores_its_edit_with_no_collection(db, no_collections):
    agent = edited(db)
    assert first_row(db) == "Hi."
    del agent
    assert first_row(db) == "Edited."


def test_an_agent_collected_during_the_transaction_of_another_stores_its_edit(db, no_collections):
    agent = edited(db)
    agent.cycle = agent
    del agent
    database_at(db).run(lambda sql: gc.collect())
    assert first_row(db) == "Edited."


def test_close_stores_the_edit_and_the_agent_carries_on(db):
    agent = edited(db)
    agent.close()
    agent.close()
    assert first_row(db) == "Edited."
    assert agent.run("Again.").text == "Again, hello."


def test_with_stores_the_edit_even_after_an_error(db):
    with pytest.raises(KeyError), edited(db) as agent:
        raise KeyError
    assert isinstance(agent, Agent) and first_row(db) == "Edited."


def test_async_with_frees_a_suspended_turn(db):
    async def main():
        async with edited(db) as agent:
            await anext(turn := agent.achat("Again."))
        other = Agent(model=ScriptedModel("Mine."), db=db, session="ada")
        assert (await other.arun()).text == "Mine."
        with pytest.raises(HistoryError, match=r"by close\(\)"):
            await anext(turn)

    asyncio.run(main())
    assert first_row(db) == "Edited."


def test_the_close_of_a_subclass_is_its_own(db):
    closed = []

    class Desk(Agent):
        def close(self, ticket: str = "all") -> None:
            closed.append(ticket)

    with edited(db, Desk) as desk:
        pass
    assert first_row(db) == "Edited."
    desk.setup(model=ScriptedModel(ToolCall("close", {"ticket": "T"}), "Ok."), tools=[desk.close])
    desk.run("Close T.")
    del desk
    gc.collect()
    assert closed == ["T"]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork here")
@pytest.mark.parametrize("before", ["agent.messages.loc[0, 'content'] = 'Edited.'", "next(turn)"])
def test_the_exit_of_a_forked_child_leaves_the_session_to_its_parent(db, before):
    source = f"""
        import os, sys, warnings
        from stepframe import Agent
        from stepframe.testing import ScriptedModel

        warnings.simplefilter("ignore", DeprecationWarning)  # of a fork beside the lease's thread
        agent = Agent(model=ScriptedModel("One.", "Two words."), db=sys.argv[1], session="ada")
        agent.run("Hi.")
        turn = agent.chat("Again.")
        {before}
        if not (child := os.fork()):
            sys.exit()
        assert os.waitpid(child, 0)[1] == 0
        print(list(turn)[-1]["text"])
    """
    assert finish_program(start_program(source, db)) == "Two words.\n"


def test_a_stored_turn_never_touches_the_collector_or_builtins(db, via):
    before, seen = dict(vars(builtins)), []
    agent = Agent(model=ScriptedModel("Hello."), db=db, session="ada")

    def watch(frame, event, function):
        if event == "c_call" and function in (gc.disable, gc.freeze, gc.set_threshold):
            seen.append(function)

    sys.setprofile(watch)
    try:
        via.run(agent, "Hi.")
    finally:
        sys.setprofile(None)
    assert database_at(db).run(lambda sql: gc.isenabled())
    assert (seen, vars(builtins)) == ([], before)


@pytest.mark.parametrize("copier", [copy.copy, copy.deepcopy, pickle.dumps])
def test_copying_is_refused_with_the_way_to_copy_a_conversation(copier):
    with pytest.raises(TypeError, match=r"other\.messages = agent\.messages"):
        copier(Agent())
