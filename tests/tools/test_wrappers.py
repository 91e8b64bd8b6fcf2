"""A tool's options and bound arguments survive every ordinary wrapping, in any order."""

import copy
import functools
import inspect
import pickle
from itertools import permutations

import pydantic
import pytest

from stepframe import Agent, Tool, ToolCall, tool
from stepframe.schema import Int, Str, tool_def_gen
from stepframe.testing import ScriptedModel

guard = tool(needs_approval=True)


def wraps(function):
    return functools.wraps(function)(lambda *args, **kwargs: function(*args, **kwargs))


def async_wraps(function):
    @functools.wraps(function)
    async def wrapper(*args, **kwargs):
        result = function(*args, **kwargs)
        return await result if inspect.isawaitable(result) else result

    return wrapper


def bare(function):
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


def bare_method(function):
    def wrapper(self, *args, tries=3, **kwargs):
        return function(self, *args, **kwargs)

    return wrapper


class Bare:
    def __init__(self, function):
        self.function = function

    def __call__(self, *args, **kwargs):
        return self.function(*args, **kwargs)


def named(function):
    renamed = functools.partial(function)
    renamed.__name__ = "pay"
    return renamed


def pay(usd: int, key: str = "default"):
    """Pay."""
    return f"{usd} {key}"


async def pay_async(usd: int, key: str = "default"):
    """Pay."""
    return f"{usd} {key}"


def pay_slowly(usd: int, key: str = "default"):
    """Pay."""
    yield "paying"
    return f"{usd} {key}"


class Bank:
    def pay(self, usd: int, key: str = "default"):
        """Pay."""
        return f"{usd} {key}"

    __call__ = pay


class Pay(Tool):
    def tool_def(self):
        return tool_def_gen("pay", "Pay.", [Int("usd"), Str("key")])

    def main(self, usd: int, key: str = "default"):
        """Pay."""
        return f"{usd} {key}"


def check(offered, key="default"):
    """Assert that the tool waits for approval and then runs with `key`. Gives its definition."""
    model = ScriptedModel(lambda r: ToolCall(r["tools"][0]["function"]["name"], {"usd": 5}), "Ok")
    agent = Agent(model=model, tools=[offered])
    assert agent.run("Go").reason == "paused"
    agent.approve(agent.pending[0])
    agent.run()
    assert model.requests[1]["messages"][-1]["content"] == f"5 {key}"
    sent = model.requests[0]["tools"][0]["function"]
    assert sent["description"] == "Pay." and sent["parameters"]["required"] == ["usd"]
    return sent


WRAPPERS = {
    **{wrapper.__name__: wrapper for wrapper in (wraps, async_wraps, bare, Bare, named)},
    "class with update_wrapper": lambda f: functools.update_wrapper(Bare(f), f),
    "partial with update_wrapper": lambda f: functools.update_wrapper(functools.partial(f), f),
    "lru_cache": functools.lru_cache,
    "staticmethod": staticmethod,
    "another option": tool(timeout=9),
}


@pytest.mark.parametrize("function", [pay, pay_async, pay_slowly, Bank().pay, Bank()])
@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_options_and_bound_keywords_in_any_order(wrapper, function):
    for order in permutations([WRAPPERS[wrapper], guard, lambda f: functools.partial(f, key="k9")]):
        sent = check(functools.reduce(lambda inner, wrap: wrap(inner), order, function), "k9")
        assert list(sent["parameters"]["properties"]) == ["usd"] and "k9" not in str(sent)
        assert sent["name"] in ("pay", getattr(function, "__name__", "Bank"))


def test_a_validated_partial_keeps_its_name():
    validated = pydantic.validate_call(functools.partial(guard(pay), key="k9"))
    assert check(validated, "k9")["name"] == "pay"


def bind(function):
    return functools.partialmethod(function, key="k9")


@pytest.mark.parametrize(
    "wrapper",
    [wraps, bare, bare_method, functools.cache, classmethod, bind],
    ids=lambda wrapper: wrapper.__name__,
)
@pytest.mark.parametrize("name", ["pay", "__call__", "main"])
def test_options_on_a_method(name, wrapper):
    for method in (guard(wrapper(Bank.pay)), wrapper(guard(Bank.pay))):
        owner = type("Owner", (Pay,) if name == "main" else (), {name: method})()
        check(owner.pay if name == "pay" else owner, "k9" if wrapper is bind else "default")


@pytest.mark.parametrize("inner", [wraps, bare])
@pytest.mark.parametrize("outer", [wraps, bare])
def test_an_override_keeps_the_options(inner, outer):
    base = type("Base", (), {"pay": inner(guard(Bank.pay))})
    check(type("Child", (base,), {"pay": outer(Bank.pay)})().pay)


@guard
class GuardedPay(Pay):
    pass


@guard
class GuardedBank(Bank):
    pass


@pytest.mark.parametrize(
    "offered",
    [
        GuardedPay(),
        GuardedPay().main,
        GuardedBank(),
        guard(Pay()),
        guard(Bank()),
        guard(Bank().pay),
    ],
)
def test_options_on_classes_and_objects_survive_copying(offered):
    for one in (offered, copy.deepcopy(offered), pickle.loads(pickle.dumps(offered))):
        check(one)


def test_the_original_keeps_its_own_options():
    guard(pay), guard(Pay)
    for offered in (pay, Pay()):
        model = ScriptedModel(ToolCall("pay", {"usd": 5}), "Ok")
        assert Agent(model=model, tools=[offered]).run("Go").reason == "stop"


def test_a_documented_function_that_calls_another_is_its_own_tool():
    def make(client):
        def refund(*args, **kwargs):
            """Refund."""
            return client(**kwargs)

        return refund

    model = ScriptedModel("Ok")
    Agent(model=model, tools=[make(pay)]).run("Go")
    sent = model.requests[0]["tools"][0]["function"]
    assert (sent["name"], sent["description"]) == ("refund", "Refund.")
