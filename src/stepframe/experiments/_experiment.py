"""An experiment as one batch, in which each input has a row for every repeat and variant."""

from __future__ import annotations

import inspect
import math
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from decimal import Decimal
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from stepframe._agent import Agent
from stepframe._settings import checked_number
from stepframe._types.json import dumps
from stepframe._types.results import Result
from stepframe.batch._arguments import BatchArguments
from stepframe.batch._batch import Batch
from stepframe.batch._first_request import digest
from stepframe.batch._row import RowPlan
from stepframe.experiments._evaluation import Evaluation, summarize
from stepframe.experiments._recording import NO_REPLY

Score = Callable[[Any, Result[Any], Agent], Any]
_WORK = {
    "usd": "float64",
    "prompt_tokens": "Int64",
    "completion_tokens": "Int64",
    "seconds": "float64",
    "calls": "Int64",
}


class Experiment:
    def __init__(
        self, variants: Any, inputs: Any, score: Score, repeats: int, arguments: BatchArguments
    ) -> None:
        if not (isinstance(variants, Mapping) and all(map(callable, variants.values()))):
            raise TypeError(
                'variants must map names to functions that each build a new agent, as in {"brief": '
                'lambda: Agent("Be brief.")}.'
            )
        if not variants:
            raise ValueError("variants is empty.")
        try:
            inspect.signature(score).bind("item", "result", "agent")
        except TypeError:
            raise TypeError("score must be a function of (item, result, agent).") from None
        self._names, self._repeats = list(variants), checked_number("repeats", repeats, 1)
        self._is_text = arguments.get("json_mode") in (False, None)
        plans = [
            RowPlan(make_agent, dumps([str(name), repeat]), repeat=repeat)
            for repeat in range(repeats)
            for name, make_agent in variants.items()
        ]
        keep = _ascored if inspect.iscoroutinefunction(score) else _scored

        def plan_of(item: Any, copy: int) -> RowPlan:
            # A score depends on all of an input, such as its label, and not only on its message.
            known = None if arguments.get("checkpoint") is None else digest(item)
            return plans[copy]._replace(keep=partial(keep, score, item), item=known)

        self.batch = Batch(inputs, arguments, plan_of, len(plans))

    def evaluation(self, results: pd.DataFrame) -> Evaluation:
        rows = self._rows(results)
        if len(missed := rows[rows["error"].str.contains(NO_REPLY, regex=False, na=False)]):
            # Not an error, since a reply that failed when it was recorded is a miss too.
            first = missed.iloc[0]
            notice = UserWarning(
                f"{len(missed):,} of {len(rows):,} rows found no reply in a Recording and count as "
                "failed. If the recording is out of date, the scores are wrong. The first is input "
                f"{first['item']} of variant {first['variant']}: {first['error']}"
            )
            vars(notice)["results"] = results  # in case warnings are errors
            warnings.warn(notice, stacklevel=3)
        failed = rows["status"].isin(["error", "paused"])
        # A pair that lacks one variant would tilt the comparison, so it is left out for all.
        skipped = (rows["status"] == "skipped").to_numpy(bool).reshape(-1, len(self._names))
        left_out = skipped.any(axis=1).repeat(len(self._names))
        rows["score"] = rows["score"].mask(failed, 0.0).mask(left_out)
        return Evaluation(rows, summarize(rows, self._names, self._repeats))

    @contextmanager
    def rows_on_errors(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            if (results := getattr(error, "results", None)) is not None:
                vars(error)["results"] = self._rows(results)
            raise

    def _rows(self, results: pd.DataFrame) -> pd.DataFrame:
        """Only a row that `score` was given has a score so far."""
        count, kept = len(self._names), self.batch.kept
        texts = [one and one["text"] for one in kept]  # a batch has fields in place of JSON's text
        work = [one or dict.fromkeys(_WORK, 0) for one in self.batch.work]
        return pd.DataFrame(
            {
                "variant": self._names * (len(results) // count),
                "item": results.index.to_flat_index(),
                "repeat": np.arange(len(results)) // count % self._repeats,
                "score": pd.Series([one and one["score"] for one in kept], dtype="float64"),
                "text": results["text"].array if self._is_text else pd.array(texts, dtype="string"),
                "status": results["status"].array,
                "error": results["error"].array,
            }
            | {k: pd.Series([one[k] for one in work], dtype=kind) for k, kind in _WORK.items()}
        )


def _scored(score: Score, item: Any, result: Result[Any], agent: Agent) -> Any:
    value = score(item, result, agent)
    return _awaited(value, result) if inspect.isawaitable(value) else _kept(value, result)


async def _ascored(score: Score, item: Any, result: Result[Any], agent: Agent) -> Any:
    return await _awaited(score(item, result, agent), result)


async def _awaited(value: Any, result: Result[Any]) -> Any:
    return _kept(await value, result)


def _kept(value: Any, result: Result[Any]) -> dict[str, Any]:
    if not isinstance(value, Real | Decimal | np.bool_) or not math.isfinite(value):
        raise TypeError(f"score must return a bool or a finite number, not {value!r:.80}.")
    return {"score": float(value), "text": result.text}
