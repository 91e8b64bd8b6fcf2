import heapq
import random
from collections import deque

import pytest
from fake_provider import Fail
from support.batches import Clerk, batch, failing, names

from stepframe import RateLimitError
from stepframe.batch import _rate_limit as _pace


@pytest.fixture
def hurry(monkeypatch, no_backoff):
    monkeypatch.setattr(_pace, "TICK", 0.005)
    monkeypatch.setattr(_pace, "SLOWEST", 500)


@pytest.mark.parametrize("route", ["direct", "openai"])
def test_rate_limits_use_up_no_retries(via, server, make, hurry, route):
    server.script(*[Fail(429, "slow down")] * 30)
    server.respond = lambda request: "fine"
    results = batch(via, lambda: make(route, retries=0), names(10), concurrency=5)
    assert results.text.tolist() == ["fine"] * 10 and len(server.requests) == 40


def test_a_permanent_429_ends_the_batch(via, server, make, hurry, monkeypatch):
    monkeypatch.setattr(_pace, "PATIENCE", 0.1)
    server.script("fine")
    server.respond = lambda request: Fail(429, "slow down")
    with pytest.raises(RateLimitError) as caught:
        batch(via, lambda: make("direct"), names(500), concurrency=1)
    assert caught.value.results.status.tolist() == ["ok", "error"] + ["skipped"] * 498


def test_a_row_that_alone_is_always_refused_fails_alone(via, hurry):
    clerk = Clerk(failing(RateLimitError("too large", status=429), on=lambda text: text == "row 0"))
    results = batch(via, clerk.agent, names(400), concurrency=8)
    assert results.status.tolist() == ["error"] + ["ok"] * 399


def test_a_fallback_is_tried_before_the_batch_slows(via, hurry, monkeypatch):
    monkeypatch.setattr(_pace, "PATIENCE", 1)
    first, spare = Clerk(failing(RateLimitError("full", status=429), on=bool)), Clerk()
    results = batch(via, lambda: first.agent(fallback_models=[spare], retries=0), names(4))
    assert (results.status == "ok").all() and len(first.asked) == 4


def bucket(rate, burst):
    level, last = burst, 0

    def allows(now):
        nonlocal level, last
        level, last = min(burst, level + (now - last) * rate), now
        level -= (allowed := level >= 1)
        return allowed

    return allows


def window(limit, seconds, start_of):
    passed = deque()

    def allows(now):
        while passed and passed[0] < start_of(now, seconds):
            passed.popleft()
        if allowed := len(passed) < limit:
            passed.append(now)
        return allowed

    return allows


def fixed(limit, seconds):
    return window(limit, seconds, lambda now, seconds: now // seconds * seconds)


def sliding(limit, seconds):
    return window(limit, seconds, lambda now, seconds: now - seconds)


def simulate(monkeypatch, allows, hint, latency, rows=2000, concurrency=200):
    """Rows of one request on a clock of our own. Gives the seconds taken and the 429s met."""
    now, refused = 0.0, 0
    monkeypatch.setattr(_pace, "monotonic", lambda: now)
    monkeypatch.setattr(_pace, "random", random.Random(0))
    pace, left = _pace.RateLimiter(), iter(range(rows))

    def lane():
        nonlocal refused
        for _ in left:
            pacer = _pace.RowLimiter(pace)
            while True:
                while delay := pacer.delay():
                    yield delay + 1e-6
                if allows(now):
                    break
                refused += 1
                yield 0.02
                assert pacer.throttled(RateLimitError("", status=429, retry_after=hint))
            yield latency
            pacer.passed()

    lanes = [(0.0, number, lane()) for number in range(concurrency)]
    while lanes:
        now, number, steps = heapq.heappop(lanes)
        if (wait := next(steps, None)) is not None:
            heapq.heappush(lanes, (now + wait, number, steps))
    return now, refused


@pytest.mark.parametrize("hint, latency", [(None, 0.05), (1, 0.05), (1, 2)])
@pytest.mark.parametrize(
    "limiter, sizes", [(bucket, (50, 50)), (bucket, (50, 2)), (fixed, (50, 1)), (sliding, (50, 1))]
)
def test_the_pace_settles_near_the_limit(monkeypatch, limiter, sizes, hint, latency):
    seconds, refused = simulate(monkeypatch, limiter(*sizes), hint, latency)
    assert seconds < 1.3 * 2000 / 50 and refused < 1000


def test_the_pace_recovers_when_the_limit_lifts(monkeypatch):
    tight = bucket(2, 2)
    seconds, _ = simulate(monkeypatch, lambda now: now > 30 or tight(now), None, 0.5, rows=8000)
    assert seconds < 30 + 8000 / 400 + 20


def test_a_limit_that_is_met_only_later_slows_the_batch(monkeypatch):
    seconds, refused = simulate(monkeypatch, bucket(10, 1000), None, 0.5)
    assert seconds < 1.3 * 1000 / 10 and refused < 1000


def test_a_limit_for_each_minute_is_waited_out(monkeypatch):
    seconds, refused = simulate(monkeypatch, fixed(500, 60), None, 0.5)
    assert seconds < 4 * 60 and refused < 2000
