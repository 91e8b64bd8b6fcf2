"""One library evaluates the same agent on the same rows, and prints the CPU seconds that it took.

    python evaluators.py NAME ORIGIN

Each function returns a function that runs some prompts and counts the right answers. The peers'
displays and sample logs are off, which is their cheapest setting.
"""

import sys
import tempfile
import time
from functools import partial

from routes import API_KEY, ROUTES
from script import Script
from workload import SYSTEM, make_tools

ROWS, CONCURRENCY = 2000, 40
ANSWER = Script().text(0)
PACKAGES = {
    "stepframe": (),
    "stepframe_direct": (),
    "pydantic_evals": ("pydantic-evals", "pydantic-ai-slim[openai]"),
    "inspect": ("inspect-ai", "openai"),
}


def stepframe(route, **address):
    from stepframe import Agent
    from stepframe.experiments import evaluate

    variants = {"only": partial(Agent, SYSTEM, tools=make_tools(), **address or route.litellm)}

    def score(item, result, agent):
        return result.text == ANSWER

    def run(prompts):
        found = evaluate(variants, prompts, score=score, concurrency=CONCURRENCY, progress=False)
        return found.rows.score.sum()

    return run


def stepframe_direct(route):
    from stepframe import OpenAICompatible

    return stepframe(route, model=OpenAICompatible(route.model, route.url, API_KEY))


def pydantic_evals(route):
    from drivers.pydantic_ai import arun, build, connect
    from pydantic_evals import Case, Dataset
    from pydantic_evals.evaluators import EqualsExpected

    agent = build(connect(route), make_tools())

    async def task(prompt):
        pieces = []
        await arun(agent, prompt, pieces.append)
        return "".join(pieces)

    def run(prompts):
        cases = [Case(inputs=prompt, expected_output=ANSWER) for prompt in prompts]
        dataset = Dataset(name="bench", cases=cases, evaluators=[EqualsExpected()])
        report = dataset.evaluate_sync(task, max_concurrency=CONCURRENCY, progress=False)
        return report.averages().assertions * len(report.cases)

    return run


def inspect(route):
    import inspect_ai
    from inspect_ai.dataset import Sample
    from inspect_ai.scorer import match
    from inspect_ai.solver import generate, system_message, use_tools
    from inspect_ai.tool import ToolDef

    def as_async(tool):
        async def call(key: str, n: int, pad: int, sleep_ms: int) -> str:
            return tool(key, n, pad, sleep_ms)

        call.__doc__ = tool.__doc__
        return ToolDef(call, name=tool.__name__).as_tool()

    solver = [system_message(SYSTEM), use_tools(list(map(as_async, make_tools()))), generate()]

    def run(prompts):
        samples = [Sample(prompt, target=ANSWER) for prompt in prompts]
        with tempfile.TemporaryDirectory() as logs:
            (log,) = inspect_ai.eval(
                inspect_ai.Task(samples, solver=solver, scorer=match("exact")),
                model=f"openai-api/bench/{route.model}",
                model_base_url=route.url,
                model_args={"api_key": API_KEY, "stream": True},
                max_connections=CONCURRENCY,
                display="none",
                ctl_server=False,
                log_dir=logs,
                log_samples=False,
                log_realtime=False,
            )
        assert log.results, log.error
        return log.results.scores[0].metrics["accuracy"].value * log.results.completed_samples

    return run


if __name__ == "__main__":
    run = globals()[sys.argv[1]](ROUTES["openai"]._replace(origin=sys.argv[2]))
    run([Script().prompt()] * CONCURRENCY)
    began = time.process_time()
    right = run([f"Row {number}: {Script().prompt()}" for number in range(ROWS)])
    print(time.process_time() - began)
    assert right == ROWS, right
