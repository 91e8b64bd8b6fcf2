"""A model is a guest in the process: each test is a whole program, with LiteLLM's defaults."""

import json
import os

import pytest
from fake_provider import Fail, Reply
from fake_provider.client_side import finish_program, start_program

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork here")
WATCH = """
        import asyncio, json, os, sys, threading

        changes = []

        def watch(event, arguments):
            if event in ("os.putenv", "os.unsetenv"):
                changes.append(arguments[0])
            if event == "import" and arguments[0] == "litellm":
                watch.importer = threading.current_thread()
            if event in ("socket.getaddrinfo", "socket.connect"):
                host = arguments[0] if event == "socket.getaddrinfo" else arguments[1][0]
                if host not in ("127.0.0.1", b"127.0.0.1"):
                    print("asked for", host)
                    raise OSError("loopback only")

        sys.addaudithook(watch)
        from stepframe import Agent, LiteLLMModel, ModelError
        params = json.loads(sys.argv[1])
"""


@pytest.fixture
def program(server, tmp_path):
    """Runs a program to which any host but this machine is refused, and gives what it printed."""
    (tmp_path / ".env").write_text("FROM_DOTENV=1\n")
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("LITELLM", "HF_"))}

    def run(source, params):
        arguments = (WATCH + source, json.dumps(params))
        return finish_program(start_program(*arguments, cwd=tmp_path, env=environment))

    return run


def test_building_an_agent_starts_nothing_so_a_program_can_end_at_once(program, server):
    source = """
        agent = Agent(**params)
        print(threading.active_count(), "litellm" in sys.modules, changes)
    """
    assert program(source, server.params("anthropic")) == "1 False []\n"


def test_the_environment_is_touched_only_for_the_import(program, server):
    source = """
        before = dict(os.environ)
        for number, own in enumerate(params):
            agent = Agent(retries=0, **own)
            agent.run("Hi")
            assert dict(os.environ) == before
            if number < 2:  # LiteLLM's import, and then that of its stream's tokenizers
                changes.clear()
            asyncio.run(agent.arun("Again"))
            try:
                agent.run("Fail")
            except ModelError:
                pass
        assert (dict(os.environ), changes) == (before, []), changes
    """
    beta = {"extra_headers": {"anthropic-beta": "context-1m-2025-08-07"}}
    models = [
        server.params("anthropic") | beta,
        server.params("openai", "lm_studio/llama-3-8b"),  # LiteLLM knows where its tokenizer is
        server.params("openai", "lm_studio/gpt-4o"),
        server.params("gemini"),
        server.params("responses"),
    ]
    for _ in models:
        server.script(Reply("One.", usage=None), Reply("Two.", usage=None), Fail(400, "No"))
    assert program(source, models) == ""


def test_litellm_is_imported_off_the_event_loop_even_behind_a_bare_wrapper(program, server):
    source = """
        class Bare:
            name = "bare"
            astream = LiteLLMModel(params.pop("model")).astream

        print(asyncio.run(Agent(model=Bare(), **params).arun("Hi")).text)
        assert watch.importer is not threading.main_thread()
    """
    server.script("Hello.")
    assert program(source, server.params("openai")) == "Hello.\n"


@needs_fork
def test_a_process_can_fork_before_and_after_the_first_request(program, server):
    source = """
        agent = Agent(**params)
        for _ in range(2):
            if not (child := os.fork()):
                os._exit(agent.run("Hi").text != "Hello.")
            assert os.waitpid(child, 0)[1] == 0
            print(agent.run("Hi").text)
    """
    server.respond = lambda request: "Hello."
    assert program(source, server.params("openai")) == "Hello.\n" * 2


@needs_fork
def test_a_process_can_fork_while_another_thread_imports_litellm(program, server):
    source = """
        import time, warnings

        warnings.simplefilter("ignore", DeprecationWarning)  # of any fork beside a thread
        sys.unraisablehook = id  # libraries that the import loads see only this fork's second half
        first = threading.Thread(target=Agent(**params).run, args=["Hi"])
        first.start()
        while "litellm" not in sys.modules:
            time.sleep(0.01)
        if not (child := os.fork()):
            print(Agent(**params).run("Hi").text, flush=True)
            os._exit(0)
        first.join()
        assert os.waitpid(child, 0)[1] == 0
    """
    server.respond = lambda request: "Hello."
    assert program(source, server.params("openai")) == "Hello.\n"


def test_the_users_own_litellm_calls_keep_their_logs_and_banner(program, server):
    source = """
        import logging

        Agent(**params).run("Hi")
        import litellm

        seen = []
        logger = logging.getLogger("LiteLLM")
        logger.handlers[:] = [type("Keep", (logging.Handler,), {"emit": seen.append})()]
        litellm.verbose_logger.warning("Mine.")
        print([record.getMessage() for record in seen], litellm.suppress_debug_info)
        assert litellm.token_counter("gpt-4o", text="Two words") == 2  # with no download
    """
    server.script("Hello.")
    assert program(source, server.params("openai")) == "['Mine.'] False\n"
