"""POST a request and stream its reply: urllib3 when blocking, aiohttp when awaiting.

No redirect is followed and nothing is retried here. The connection is closed unless the reply
was read to its end.
"""

from __future__ import annotations

import atexit
import os
from collections.abc import AsyncGenerator, Generator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import Any

from stepframe._models.errors import model_error, transient
from stepframe._models.idle import IdleClock
from stepframe._models.providers.base import Api
from stepframe._models.secrets import redact_error, redact_json, secrets_in
from stepframe._types.errors import AuthError, ModelError
from stepframe._types.json import Json

MAX_ERROR_BYTES = 65536
READ_BYTES = 65536
LINGER = 0.25  # how long to wait, after the last event, for the end that frees the connection
_PROXY_VARIABLES = [
    case(f"{kind}_proxy")
    for kind in ("http", "https", "all", "no")
    for case in (str.lower, str.upper)
]


@dataclass
class Post:
    url: str = field(repr=False)
    headers: dict[str, str] = field(repr=False)
    body: bytes = field(repr=False)
    api: Api
    timeout: float | None

    def __post_init__(self) -> None:
        self.parser = self.api.parser()
        self.clock, self._decoder = IdleClock(self.timeout), self.api.decoder(self.parser)
        self.headers = {
            **{name.lower(): value.strip() for name, value in self.headers.items()},
            "content-type": "application/json",
            "accept-encoding": "identity",
        }
        self.headers.pop("content-length", None)  # of the body before we changed it
        for name, value in self.headers.items():
            if not (value.isascii() and value.isprintable()):
                kind = AuthError if secrets_in({name: value}) else ModelError
                raise kind(
                    f"The header {name!r} holds a character that HTTP cannot carry.", sent=False
                )

    def read(self, received: bytes) -> list[Json]:
        """The chunks that these bytes complete. No bytes means the end of the stream."""
        chunks = self._decoder.feed(received) if received else self._decoder.end()
        self.clock.stop(chunks)
        for chunk in chunks:
            if "error" in chunk:
                chunk["error"] = redact_json(chunk["error"], self._secrets())
        return chunks

    def failure(self, error: BaseException, timed_out: bool) -> ModelError:
        if not isinstance(error, ModelError):
            origin = "/".join(self.url.split("/")[:3])
            lost = transient(f"The connection to {origin} failed: {type(error).__name__}: {error}.")
            error = self.clock.error() if timed_out else lost
        return redact_error(error, self._secrets())

    def _secrets(self) -> list[str]:
        query = dict(pair.partition("=")[::2] for pair in self.url.partition("?")[2].split("&"))
        return secrets_in(self.headers | query)


def stream(post: Post) -> Generator[Json, None, None]:
    import urllib3

    parser, response, whole = post.parser, None, False
    try:
        response = _pool(_proxy_for(post.url), _trusted(post.url)).urlopen(
            "POST",
            post.url,
            body=post.body,
            headers=post.headers,
            timeout=post.timeout,
            retries=False,
            redirect=False,
            preload_content=False,
        )
        if response.status != 200:
            text = response.read(MAX_ERROR_BYTES).decode(errors="replace")
            raise model_error(text, response.status, response.headers)
        # Both give what has arrived; `stream` would wait until it had READ_BYTES.
        unchunked = iter(lambda: response.read1(READ_BYTES), b"")
        pieces = response.read_chunked(READ_BYTES, True) if response.chunked else unchunked
        post.clock.start()
        for received in pieces:
            yield from post.read(received)
            if parser.done:
                if sock := getattr(response.connection, "sock", None):
                    sock.settimeout(LINGER)
                whole = next(pieces, None) is None
                return
            post.clock.start()
        whole = True
        yield from post.read(b"")
        return
    except ModelError as error:
        failure = post.failure(error, False)
    except (urllib3.exceptions.HTTPError, OSError) as error:
        if parser.finished:
            return
        failure = post.failure(error, isinstance(error, urllib3.exceptions.ReadTimeoutError))
    finally:
        if response is not None:
            if not whole:
                response.close()
            response.release_conn()
    raise failure


async def astream(post: Post) -> AsyncGenerator[Json, None]:
    import asyncio

    import aiohttp

    parser, response = post.parser, None
    try:
        sending = (await _session()).post(
            _as_written(post.url),
            data=post.body if len(post.body) < 2**19 else _file(post.body),
            headers=post.headers,
            timeout=aiohttp.ClientTimeout(total=None, connect=post.timeout, sock_read=post.timeout),
            allow_redirects=False,
            proxy=_proxy_for(post.url),
            ssl=_trusted(post.url) or True,
        )
        # The read timeout starts only once the body is sent, which a large one may never be.
        response = await (
            sending if len(post.body) < 2**16 else asyncio.wait_for(sending, post.timeout)
        )
        if response.status != 200:
            try:
                body = await response.content.readexactly(MAX_ERROR_BYTES)
            except asyncio.IncompleteReadError as short:
                body = short.partial
            raise model_error(body.decode(errors="replace"), response.status, response.headers)
        post.clock.start()
        while received := await response.content.readany():
            for chunk in post.read(received):
                yield chunk
            if parser.done:
                if not response.content.at_eof():
                    await asyncio.wait_for(response.content.readany(), LINGER)
                return
            post.clock.start()
        for chunk in post.read(b""):
            yield chunk
        return
    except ModelError as error:
        failure = post.failure(error, False)
    except (aiohttp.ClientError, asyncio.TimeoutError, OSError) as error:
        if parser.finished:
            return
        failure = post.failure(error, isinstance(error, asyncio.TimeoutError))
    finally:
        if response is not None:
            response.close()  # a reply that was read to its end has freed its connection already
    raise failure


def _as_written(url: str) -> Any:
    """aiohttp would rewrite an escape such as %3A, which a signature over the path covers."""
    from yarl import URL

    return URL(url, encoded=True) if "%" in url else url


def get(post: Post, path: str, limit: int) -> tuple[bytes, Any]:
    """The bytes and headers of a file of the API that `post` went to."""
    import urllib3

    base, mark, query = post.url.partition("?")
    url = f"{base.removesuffix(post.api.path)}{path}{mark}{query}"
    settings = {"retries": False, "redirect": False, "preload_content": False}
    try:
        pool = _pool(_proxy_for(url), _trusted(url))
        with pool.urlopen(
            "GET", url, headers=post.headers, timeout=post.timeout, **settings
        ) as got:
            if got.status != 200:
                raise ModelError(f"The server answered with the status {got.status}.")
            if len(data := got.read(limit + 1)) > limit:
                raise ModelError("The files of this reply are too large to keep.")
            return data, got.headers
    except (urllib3.exceptions.HTTPError, OSError) as error:
        raise post.failure(error, False) from None


def _file(body: bytes) -> Any:
    import io

    return io.BytesIO(body)  # aiohttp warns about large bodies given as bytes


def _proxy_for(url: str) -> str | None:
    return _look_up_proxy("/".join(url.split("/")[:3]), *map(os.environ.get, _PROXY_VARIABLES))


@lru_cache(maxsize=64)
def _look_up_proxy(origin: str, *_environment: str | None) -> str | None:
    from urllib.request import getproxies, proxy_bypass

    scheme, _, host = origin.partition("://")
    proxies = getproxies()
    proxy = None if proxy_bypass(host) else proxies.get(scheme) or proxies.get("all")
    return proxy if proxy is None or "://" in proxy else f"http://{proxy}"


def _trusted(url: str) -> Any:
    if not url.startswith("https"):
        return None
    names = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
    return _tls(
        next(filter(None, map(os.environ.get, names)), None), os.environ.get("SSL_CERT_DIR")
    )


@cache
def _tls(file: str | None, folder: str | None) -> Any:
    import ssl

    import certifi

    try:
        context = ssl.create_default_context(cafile=file, capath=folder)
    except OSError as error:
        raise ModelError(
            f"Cannot read the CA certificates in {file}: {error}", sent=False
        ) from None
    if not file and not folder:
        context.load_verify_locations(certifi.where())  # some Pythons come with no roots
    return context


@cache
def _pool(proxy: str | None, tls: Any) -> Any:
    from urllib.parse import unquote

    import urllib3

    settings: Json = {"maxsize": 64, **({"ssl_context": tls} if tls else {})}
    if proxy is None:
        return urllib3.PoolManager(**settings)
    login = urllib3.util.parse_url(proxy).auth
    headers = urllib3.make_headers(proxy_basic_auth=unquote(login)) if login else None
    return urllib3.ProxyManager(proxy, proxy_headers=headers, **settings)


_sessions: dict[Any, tuple[Any, AsyncGenerator[Any, None]]] = {}  # by event loop
_inherited: list[Any] = []


async def _session() -> Any:
    import asyncio

    loop = asyncio.get_running_loop()
    if loop not in _sessions:
        _close_sessions(only_closed_loops=True)
        keeper = _keep_session(loop)
        _sessions[loop] = await anext(keeper), keeper
    return _sessions[loop][0]


async def _keep_session(loop: Any) -> AsyncGenerator[Any, None]:
    """A generator, because `asyncio.run` closes those before it closes their loop."""
    import aiohttp

    connector = aiohttp.TCPConnector(limit=0)
    session = aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar())
    try:
        yield session
    finally:
        _sessions.pop(loop, None)
        await session.close()


@atexit.register
def _close_sessions(only_closed_loops: bool = False) -> None:
    """For loops that were not shut down by `asyncio.run`; aiohttp would print a complaint."""
    for loop, (_, keeper) in list(_sessions.items()):
        with suppress(StopIteration, RuntimeError, TimeoutError):
            if loop.is_closed():
                keeper.aclose().send(None)
            elif not only_closed_loops:
                _close_on(loop, keeper)


def _close_on(loop: Any, keeper: AsyncGenerator[Any, None]) -> None:
    import asyncio

    async def close() -> None:
        await keeper.aclose()

    if loop.is_running():  # on another thread
        asyncio.run_coroutine_threadsafe(close(), loop).result(1)
    else:
        loop.run_until_complete(close())


def _forget_connections() -> None:
    """A child process must neither use nor close its parent's connections."""
    _inherited.extend(_sessions.values())
    _sessions.clear()
    _pool.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_connections)
