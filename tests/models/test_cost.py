from datetime import datetime, timezone

import pytest
from fake_provider import Raw, Reply
from fake_provider.raw import DONE, chunk, stream
from fake_provider.replies import complete
from fake_provider.routes import ROUTES

from stepframe._models.litellm import prices
from stepframe._models.pricing import Counts, is_priced, price

COUNTS = {
    "plain": Counts(1000, 200),
    "cached": Counts(10_000, 200, cached=6000),
    "written": Counts(10_000, 200, cached=3000, written=4000),
    "written for an hour": Counts(10_000, 200, 3000, 4000, written_for_an_hour=1000),
    "reasoning": Counts(1000, 900, reasoning=500),
    "long": Counts(300_000, 900, cached=50_000, written=1000, reasoning=300),
    "at a threshold": Counts(200_000, 10),
    "flex": Counts(10_000, 900, cached=2000, reasoning=300, tier="flex"),
}
SPECIAL = ("tiered_pricing", "off_peak_pricing", "output_cost_per_reasoning_token", "k_tokens")


@pytest.fixture(scope="module")
def sample():
    """Every 20th priced model, and every 3rd with a special rate."""
    import litellm

    rows = [
        (name, entry)
        for name, entry in litellm.model_cost.items()
        if entry.get("mode") in ("chat", "responses") and is_priced(entry)
        # Perplexity reports its own charge, and LiteLLM prices these names by their prefixed twins.
        if entry["litellm_provider"] != "perplexity"
        and f"{entry['litellm_provider']}/{name}" not in litellm.model_cost
    ]
    special = [row for row in rows if any(key.endswith(SPECIAL) for key in row[1])]
    assert len(rows) > 1000
    return rows[::20] + special[::3]


@pytest.mark.parametrize("counts", COUNTS.values(), ids=COUNTS)
def test_cost_matches_litellms_own(counts, sample):
    import litellm

    hour, brief = counts.written_for_an_hour, counts.written - counts.written_for_an_hour
    lives = {"ephemeral_1h_input_tokens": hour, "ephemeral_5m_input_tokens": brief}
    usage = litellm.Usage(
        prompt_tokens=counts.prompt,
        completion_tokens=counts.completion,
        total_tokens=counts.prompt + counts.completion,
        prompt_tokens_details={
            "cached_tokens": counts.cached,
            "cache_creation_tokens": counts.written,
            "cache_creation_token_details": lives if hour else None,
        },
        completion_tokens_details={"reasoning_tokens": counts.reasoning},
    )
    for name, entry in sample:
        provider = entry["litellm_provider"].partition("-")[0].removesuffix("_converse")
        provider = provider if provider in litellm.provider_list else entry["litellm_provider"]
        theirs = litellm.cost_per_token(
            name,
            counts.prompt,
            counts.completion,
            custom_llm_provider=provider,
            usage_object=usage,
            service_tier=counts.tier,
        )
        assert price(counts, entry) == pytest.approx(sum(theirs)), name


def test_rates_follow_the_clock():
    entry = {
        "input_cost_per_token": 4,
        "output_cost_per_token": 0,
        "off_peak_pricing": {"hours_utc": "22:00-02:00", "input_cost_per_token": 1},
        "scheduled_pricing": [{"effective_at": "2030-01-01T00:00:00Z", "input_cost_per_token": 8}],
    }
    moments = [(2029, 21), (2029, 23), (2029, 1), (2029, 2), (2030, 12)]
    times = [datetime(year, 6, 1, hour, tzinfo=timezone.utc) for year, hour in moments]
    assert [price(Counts(1), entry, now) for now in times] == [4, 1, 1, 4, 8]


def test_the_bundled_table_reads_the_same_without_litellm(sample):
    for name, entry in sample[::5]:
        if bundled := prices._bundled(name):
            assert "alias_of" in bundled or price(COUNTS["long"], bundled) == price(
                COUNTS["long"], entry
            )
    assert prices._bundled("gpt-4o-mini")["input_cost_per_token"] == 1.5e-07
    assert prices.table_entry("gpt-9") == {}


def cost(server, make, route, model, old=b"", new=b"", **options):
    """The cost of one reply, whose usage is rewritten in the provider's own words."""

    def respond(request):
        usage = {"prompt": 10_000, "completion": 1000, "cache_write": 4000}
        reply = complete(Reply("Hello.", usage=usage), request, server.memory)
        body = b"".join(ROUTES[request.route].protocol.events(reply, request, server.memory))
        assert old in body
        return Raw(body.replace(old, new + old) if old else body)

    server.respond = respond
    return make(route, model, **options).run("Hi").usage["usd"]


@pytest.mark.parametrize(
    ("route", "model", "old", "new", "factor"),
    [
        ("gemini", None, b'"promptTokenCount"', b'"serviceTier":"priority",', 1.8),
        ("vertex", None, b'"promptTokenCount"', b'"trafficType":"ON_DEMAND_PRIORITY",', 1.8),
        ("anthropic", "anthropic/claude-opus-5-5", b'"input_tokens"', b'"speed":"fast",', 2),
        (
            "anthropic",
            "anthropic/claude-opus-5-5",
            b'"input_tokens"',
            b'"inference_geo":"us",',
            1.1,
        ),
    ],
)
def test_a_dearer_way_to_be_served(route, model, old, new, factor, server, make):
    usual = cost(server, make, route, model)
    assert cost(server, make, route, model, old, new) == pytest.approx(usual * factor)


def test_the_tier_that_was_asked_for_holds_unless_the_reply_names_one(server, make):
    usual, tier = cost(server, make, "gemini", None), {"service_tier": "priority"}
    assert cost(server, make, "gemini", None, **tier) == pytest.approx(usual * 1.8)
    demoted = (b'"promptTokenCount"', b'"serviceTier":"standard",')
    assert cost(server, make, "gemini", None, *demoted, **tier) == usual


def test_a_vertex_region_costs_more(server, make):
    usual = cost(server, make, "vertex-claude", None)
    regional = cost(server, make, "vertex-claude", None, vertex_location="us-east5")
    assert regional == pytest.approx(usual * 1.1)


@pytest.mark.parametrize("route", ["openai", "responses"])
def test_a_12_hour_cache_write(route, server, make):
    model = "gpt-6-luna" if route == "openai" else None
    long = (b'"cache_write_tokens"', b'"cache_write_tokens_details":{"ttl_12h_tokens":3000},')
    extra = cost(server, make, route, model, *long) - cost(server, make, route, model)
    assert extra == pytest.approx(3000 * (2.5e-07 - 1.25e-07))


@pytest.mark.parametrize(
    ("model", "details", "medium", "extra"),
    [
        ("gemini/gemini-2.5-flash", "promptTokensDetails", "AUDIO", 1e-06 - 3e-07),
        ("gemini/gemini-2.5-flash-image", "candidatesTokensDetails", "IMAGE", 3e-05 - 2.5e-06),
    ],
)
def test_geminis_media_have_their_own_rates(model, details, medium, extra, server, make):
    new = f'"{details}":[{{"modality":"{medium}","tokenCount":500}}],'.encode()
    dearer = cost(server, make, "gemini", model, b'"promptTokenCount"', new)
    assert dearer - cost(server, make, "gemini", model) == pytest.approx(500 * extra)


def test_openais_audio_has_its_own_rates(server, make):
    usage = {"prompt_tokens": 100, "prompt_tokens_details": {"audio_tokens": 90}}
    usage |= {"completion_tokens": 10, "completion_tokens_details": {"audio_tokens": 4}}
    server.respond = lambda request: stream(chunk("stop", usage, content="Heard."), DONE)
    usd = make("openai", "gpt-audio").run("Hi").usage["usd"]
    assert usd == pytest.approx(10 * 2.5e-06 + 90 * 3.2e-05 + 6 * 1e-05 + 4 * 6.4e-05)
    own = make("openai", "gpt-audio", input_cost_per_token=1, output_cost_per_token=2)
    assert own.run("Hi").usage["usd"] == 120


def test_a_search_on_chat_completions_has_its_fee(server, make):
    server.respond = lambda request: "Found."
    prices = {"input": 0, "output": 0, "search": 0.01}
    agent = make("openai", "gpt-5-search-api", web_search_options={}, prices=prices)
    assert agent.run("Look.").usage["usd"] == 0.01
