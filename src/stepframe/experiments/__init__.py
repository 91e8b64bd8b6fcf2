"""Record and replay a model, and compare agents on your own inputs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from typing_extensions import Unpack

from stepframe.batch._arguments import BatchArguments
from stepframe.batch._waiting import wait_async, wait_blocking
from stepframe.experiments._evaluation import Evaluation
from stepframe.experiments._experiment import Experiment
from stepframe.experiments._recording import Recording

if TYPE_CHECKING:
    from collections.abc import Awaitable
    from typing import SupportsFloat

    from stepframe._agent import Agent
    from stepframe._types.results import Result

    Score = Callable[[Any, Result[Any], Any], SupportsFloat | Awaitable[SupportsFloat]]

__all__ = ["Evaluation", "Recording", "aevaluate", "evaluate"]


def evaluate(
    variants: Mapping[str, Callable[[], Agent]],
    inputs: Iterable[Any],
    *,
    score: Score,
    repeats: int = 1,
    **arguments: Unpack[BatchArguments],
) -> Evaluation:
    """Run every variant on every input, as one batch, and compare their scores.

    A row that fails or pauses scores 0. A row that the budget does not reach is left out for
    every variant. An exception in `score` is raised, with the rows so far as its `results`.

    Args:
        variants: Maps a name to an `Agent` subclass, or to a function that builds a new agent.
            The others are compared with the first.
        inputs: A list, a Series or a DataFrame.
        score: `score(item, result, agent)` gives a bool or a number, and may be async.
        repeats: How many times each variant answers each input.
        **arguments: The keywords of `run_batch`, such as `prompt`, `max_usd` and `checkpoint`.
    """
    experiment = Experiment(variants, inputs, score, repeats, arguments)
    wait_blocking(experiment.batch.run(), experiment.batch.interrupt)
    with experiment.rows_on_errors():
        return experiment.evaluation(experiment.batch.results())


async def aevaluate(
    variants: Mapping[str, Callable[[], Agent]],
    inputs: Iterable[Any],
    *,
    score: Score,
    repeats: int = 1,
    **arguments: Unpack[BatchArguments],
) -> Evaluation:
    """`evaluate` for `await`."""
    experiment = Experiment(variants, inputs, score, repeats, arguments)
    await wait_async(experiment.batch.run(), experiment.batch.interrupt)
    with experiment.rows_on_errors():
        return experiment.evaluation(experiment.batch.results())
