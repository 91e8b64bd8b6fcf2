"""Getting one reply: the only place that retries, falls back, and counts the cost."""

from __future__ import annotations

import time
from dataclasses import dataclass, field
from functools import partial

from stepframe._history.provider_calls import waiting_calls
from stepframe._history.rows import Row
from stepframe._loop import effects
from stepframe._loop.effects import Steps
from stepframe._loop.turn import PACER, WATCHER, Route, Turn
from stepframe._models.attachments import UnsupportedFile
from stepframe._models.errors import transient
from stepframe._models.model import Model, Profile
from stepframe._models.options import PORTABLE, Options
from stepframe._models.prepare import Draft, Prepared, estimate_tokens, prepare
from stepframe._models.pricing import fees_in, is_priced
from stepframe._models.provider_calls import ProviderCalls
from stepframe._models.provider_tools import provider_tools
from stepframe._models.reply import Reply
from stepframe._models.secrets import redact_error, secrets_in
from stepframe._types.errors import ModelError, RateLimitError, StreamInterrupted, UnknownPrice
from stepframe._types.json import Json
from stepframe._types.usage import Usage, add_usage, no_usage

FIRST_WAIT, LONGEST_WAIT = 0.5, 8.0
LONGEST_HINT = 60.0  # a server that asks for more is out of quota, and waiting would only hang

_profiled: set[tuple[type, str]] = set()


@dataclass
class Target:
    route: Route
    profile: Profile
    options: Json = field(repr=False)
    prices: Json | None


@dataclass
class Answer:
    reply: Reply
    prepared: Prepared
    model: str
    usage: Usage
    seconds: float

    def cells(self, turn: Turn) -> Json:
        """The cells of the one row that carries this request's cost."""
        unbilled, turn.history.unbilled = turn.history.unbilled, None
        usage = add_usage(self.usage, unbilled) if unbilled else self.usage
        costs = {key: dict(usage)[key] for key in ("prompt_tokens", "completion_tokens", "usd")}
        return {**costs, "seconds": self.seconds}


def ask(turn: Turn, draft: Draft, aside: bool = False) -> Steps[Answer]:
    """`aside` is a hook's own request: it yields no delta and leaves no row."""
    watcher = WATCHER.get()
    on_reply = watcher.asking(turn, draft, aside) if watcher else None
    targets = yield from _targets(turn, draft.options)
    for target in targets if draft.tool_choice != "none" else ():
        provider_tools(draft.tools, target.options, target.profile)  # a fallback's fault shows now
    pacer, first_error = PACER.get(), None
    void = None  # why the reasoning that has been shown no longer counts
    for target in targets:
        try:
            prepared, failures = prepare(draft, target.options, target.profile), 0
        except UnsupportedFile:
            if first_error is None:
                raise
            continue  # a later fallback may take the file
        while True:
            turn.ledger.check()
            while pacer and (delay := pacer.delay()) > 0:
                yield effects.Sleep(delay)
            if void:
                yield {"type": "retry", "step": turn.step, "reason": void}
            reply = Reply(
                turn.step, prepared.finish_reasons, draft.output is not None, prepared.markers
            )
            reply.provider_calls = ProviderCalls(turn.step, waiting_calls(turn.history.rows))
            try:
                answer = yield from _attempt(turn, target, prepared, reply, aside)
            except ModelError as failure:
                error = redact_error(failure, secrets_in(prepared.request))
            else:
                if pacer:
                    pacer.passed()
                if on_reply:
                    on_reply(reply)
                return answer
            if turn.live and not aside and reply.text.strip():
                raise StreamInterrupted(
                    f"The reply broke off, and the text so far is kept as a partial row. {error}",
                    status=error.status,
                    message=error.message,
                )
            has_shown = reply.has_reasoned or reply.provider_calls.calls
            void = error.message if has_shown and not aside else None
            limited = isinstance(error, RateLimitError)
            if not error.retryable or (error.retry_after or 0) > LONGEST_HINT:
                break
            if not (pacer and limited and target is targets[-1] and pacer.throttled(error)):
                if (failures := failures + 1) > turn.settings.retries:
                    break
                yield effects.Sleep(_backoff(failures, error.retry_after))
        error.sent |= first_error is not None
        # A fault in the request or the key would be hidden by another model, and not fixed.
        if not (error.retryable or limited or error.status == 402):
            break
        first_error = first_error or error
    raise error


def _backoff(failures: int, hint: float | None) -> float:
    import random

    wait = min(FIRST_WAIT * 2.0 ** min(failures - 1, 30), LONGEST_WAIT)
    return wait * random.uniform(0.75, 1) if hint is None else hint


def _attempt(
    turn: Turn, target: Target, prepared: Prepared, reply: Reply, aside: bool
) -> Steps[Answer]:
    name, request, began = target.profile.name, Options(prepared.request), time.perf_counter()
    span = turn.span and turn.span.child("request", profile=target.profile, request=request)

    def account(error: BaseException | None) -> Answer:
        estimate = partial(estimate_tokens, request["messages"], request.get("tools"))
        entry = target.prices or target.profile.entry
        own_rates = target.prices or "input_cost_per_token" in request
        fees = fees_in(target.profile.entry) | target.route.fees
        usage = reply.usage(estimate, entry, not own_rates, request, fees)
        if replayed := reply.replayed:  # it was paid for when it was recorded
            usd = usage["usd"] if target.prices or target.route.fees else replayed["usd"]
            turn.ledger.add_replayed(usd, replayed["seconds"])
            usage["usd"] = 0.0
        answer = Answer(reply, prepared, name, usage, time.perf_counter() - began)
        if billed := error is None or reply.is_billable:
            turn.ledger.add(usage)
            if aside:
                turn.history.unbilled = add_usage(turn.history.unbilled or no_usage(), usage)
            elif error:
                place = {"turn": turn.number, "step": turn.step, **answer.cells(turn)}
                place["response"] = reply.provider_calls.cell()
                turn.history.append(
                    Row("assistant", reply.text, status="partial", model=name, **place)
                )
        if span:
            span.end(error, reply=reply, usage=usage if billed else None)
        return answer

    try:
        try:
            yield effects.OpenStream(target.route.model, prepared.request)
            read = effects.ReadChunk()
            while (chunk := (yield read)) is not None:
                try:
                    deltas = reply.add(chunk)
                except (AttributeError, TypeError) as fault:  # the chunk itself could hold a key
                    raise transient(f"The stream held a malformed chunk: {fault}.") from None
                if not aside:
                    for delta in deltas:
                        yield delta
            for delta in reply.end(prepared.may_be_empty):
                if not aside:
                    yield delta
        except ModelError:
            yield effects.CloseStream()
            raise
    except BaseException as error:
        account(error)
        raise
    return account(None)


def _profile(model: Model, options: Json) -> Steps[Profile]:
    """A model's first answer may need an import or a file, so it runs off the event loop."""
    if (key := (type(model), model.name)) in _profiled:
        return Profile.of(model, options)
    profile: Profile = yield effects.Block(partial(Profile.of, model, options))
    _profiled.add(key)
    return profile


def _targets(turn: Turn, options: Json) -> Steps[list[Target]]:
    targets: list[Target] = []
    # A turn's own model stands in the place of the agent's, and inherits as a fallback does.
    agents, *fallbacks = turn.settings.routes
    turns = turn.turn_settings.route
    for route in (agents, turns, *fallbacks) if turns else (agents, *fallbacks):
        own = Options(route.options) if targets else options
        profile = yield from _profile(route.model, own)
        inherited, prices = options, route.prices
        if targets:
            first = targets[0]
            moved = own.keys() & {"api_base", "base_url"}
            if moved or not profile.provider or profile.provider != first.profile.provider:
                inherited = {name: value for name, value in options.items() if name in PORTABLE}
            elif not prices and not is_priced(profile.entry):
                prices = first.prices
        is_paid = (bool(targets) or not turns) and not profile.is_free
        if is_paid and turn.ledger.capped and not prices and not is_priced(profile.entry):
            raise UnknownPrice(
                f"max_usd cannot be enforced, since the price of {profile.name} is unknown. "
                'Give it as prices={"input": ..., "output": ...}, in USD per million tokens.'
            )
        targets.append(Target(route, profile, Options(inherited | route.options), prices))
    return targets[1:] if turns else targets
