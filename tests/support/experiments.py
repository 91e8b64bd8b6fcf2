"""What a worker process must be able to import, and a way to evaluate sync or async."""

import os

from stepframe import Agent
from stepframe.experiments import Recording, aevaluate, evaluate
from support.batches import Clerk


def evaluated(via, *args, **kwargs):
    kwargs.setdefault("progress", False)
    if via.name == "sync":
        return evaluate(*args, **kwargs)
    return via.loop.run_until_complete(aevaluate(*args, **kwargs))


def dice_agent(path):
    return Agent(model=Recording(path, Clerk(lambda text: os.urandom(8).hex())))


def first_digit(item, result, agent):
    return int(result.text[0], 16)


def is_upper(item, result, agent):
    return result.text == item.upper()
