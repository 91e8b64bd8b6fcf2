import asyncio
import multiprocessing
import os
import signal
import threading
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial

import pytest
from fake_provider import Fail, Reply
from support.batches import DOLLAR_A_TOKEN, Clerk, batch, names

from stepframe import Agent, AuthError, OpenAICompatible, StepframeError, run_batch

ARGUMENTS = {"concurrency": 8, "progress": False}


def maker(server):
    """It pickles without this module, so a worker needs only Stepframe."""
    address = server.params("openai")
    model = OpenAICompatible("gpt-4o-mini", address["api_base"], address["api_key"])
    return partial(Agent, model=model, prices=DOLLAR_A_TOKEN)


def echo(request):
    return Reply(request.texts[0][1].upper(), usage=(1, 1))


def echo_but_kill_once(pids):
    once = threading.Lock()

    def respond(request):
        if request.texts[0][1] == "row 30" and once.acquire(blocking=False):
            os.kill(pids()[0], signal.SIGKILL)
        return echo(request)

    return respond


def times_asked(server):
    return Counter(request.texts[0][1] for request in server.requests)


def test_a_worker_runs_its_slice_concurrently(via):
    clerk = Clerk(pause=lambda text: asyncio.sleep(0.02))
    with ThreadPoolExecutor(1) as pool:
        results = batch(via, clerk.agent, names(24), executor=pool, concurrency=12)
    assert results.text.tolist() == [name.upper() for name in names(24)]
    assert max(clerk.widths) == 12


def test_the_cap_holds_across_workers(via, server):
    server.respond = echo
    with ThreadPoolExecutor(3) as pool, pytest.warns(UserWarning, match="skipped"):
        results = batch(via, maker(server), names(99), executor=pool, concurrency=60, max_usd=30)
    assert len(server.requests) == results.usd.sum() == 30


def test_a_process_pool_with_faults_a_death_and_a_resume(server, tmp_path):
    def pool():
        return ProcessPoolExecutor(2, multiprocessing.get_context("spawn"))

    run = partial(run_batch, maker(server), names(60), checkpoint=tmp_path / "b.db", **ARGUMENTS)
    with pool() as executor:
        with pytest.raises(StepframeError, match="top level of a module"):
            run_batch(lambda: maker(server)(), names(9), executor=executor, **ARGUMENTS)
        server.respond = lambda request: Fail(401, "bad key")
        with pytest.raises(AuthError, match="bad key") as caught:
            run(executor=executor)
        assert caught.value.status == 401 and len(server.requests) <= 8

        server.reset()
        server.respond = echo_but_kill_once(lambda: list(executor._processes))
        with pytest.raises(StepframeError, match="If a worker died") as caught:
            run(executor=executor)
    kept = caught.value.results.query("status == 'ok'").index
    assert len(kept) >= 24
    with ThreadPoolExecutor(2) as executor:
        assert run(executor=executor).text.tolist() == [name.upper() for name in names(60)]
    asked = times_asked(server)
    assert all(asked[f"row {at}"] == 1 for at in kept) and asked.total() <= 60 + 8


def test_dask_carries_on_past_a_killed_worker(server):
    from distributed import Client, LocalCluster

    loopback = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    loopback["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **loopback) as cluster,
        Client(cluster) as client,
    ):
        arguments = {"executor": client.get_executor(), "workers": 2, **ARGUMENTS}
        server.respond = lambda request: Reply(request.headers["x-pid"])
        make_agent = maker(server)

        def tagged():
            return make_agent(extra_headers={"x-pid": str(os.getpid())})

        pids = set(run_batch(tagged, ["same"] * 40, **arguments).text.astype(int))
        assert len(server.requests) == 40
        assert pids == {nanny.pid for nanny in cluster.workers.values()}

        server.reset()
        server.respond = echo_but_kill_once(
            lambda: [int(r.headers["x-pid"]) for r in server.requests if r.texts[0][1] == "row 30"]
        )
        results = run_batch(tagged, names(60), **arguments)
    assert results.text.tolist() == [name.upper() for name in names(60)]
    assert times_asked(server)["row 30"] == 2 and len(server.requests) <= 60 + 8
