"""LiteLLM's import runs in the background, beside the user's program."""

import subprocess
import sys

START = """
import builtins, sys, threading, time
from stepframe import Agent
plain_import = builtins.__import__
Agent(api_base="http://127.0.0.1:9")
while "litellm" not in sys.modules:
    time.sleep(0.001)
"""


def run(program):
    done = subprocess.run([sys.executable, "-c", START + program], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.strip()


def test_a_program_can_import_parts_of_litellm_meanwhile():
    program = """
from litellm.integrations.custom_logger import CustomLogger
for thread in set(threading.enumerate()) - {threading.current_thread()}:
    if thread.name == "stepframe-import":
        thread.join()
print(callable(sys.modules["litellm"].completion), builtins.__import__ is plain_import)
"""
    assert run(program) == "True True"


def test_a_program_ends_without_waiting_for_it():
    program = """
import atexit
atexit.register(lambda: print(hasattr(sys.modules["litellm"], "completion")))
"""
    assert run(program) == "False"
