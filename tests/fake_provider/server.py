"""The provider as a test sees it: a script, and a record of what came."""

import re
import socket
import threading
from collections import deque
from dataclasses import dataclass, field

from .request import Request
from .routes import ROUTES, route_of
from .rules import files
from .rules.common import Refusal, read_json, require
from .script import Fail, Raw, Reply
from .transport import Listener


@dataclass
class Memory:
    """What the server knows of its earlier answers."""

    cache: set = field(default_factory=set)
    thoughtful_turns: set = field(default_factory=set)
    apart: set = field(default_factory=set)  # pairs of signatures that had a block between them
    paused: set = field(default_factory=set)  # the text of each paused reply
    reasoning_of: dict = field(default_factory=dict)  # for a Responses item, the one before it
    raw_bodies: list = field(default_factory=list)

    def sent_raw(self, signature):
        """A signature that a Raw body handed out is as good as one of ours."""
        return bool(signature) and any(signature.encode() in body for body in self.raw_bodies)


class FakeProvider:
    def __init__(self, tls=None):
        self._tls = tls  # an SSLContext
        self._lock = threading.Lock()
        self.reset()

    def __enter__(self):
        self._listener = Listener(self, self._tls)
        self.url = (
            f"{'https' if self._tls else 'http'}://127.0.0.1:{self._listener.server_address[1]}"
        )
        self._thread = threading.Thread(target=self._listener.run, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *exc_info):
        self._listener.closing = True
        socket.create_connection(self._listener.server_address).close()  # wakes the accept loop
        self._thread.join()
        self._listener.close()

    def reset(self):
        """Forget the script and all requests. Connections stay open, as clients pool them."""
        self.respond = None
        self.strict = True
        self.requests = []
        self.refused = []
        self.accepted = 0  # connections
        self.tunnels = []  # the headers of each CONNECT
        self.mistral_refuses_user_after_tool = False  # it once did
        self.files = {}  # what the provider's code has made, by the end of its path
        self.memory = Memory()
        self._queue = deque()

    def script(self, *replies):
        self._queue.extend(replies)

    def params(self, route, model=None):
        vendor = ROUTES[route]
        key = {"api_key": f"sk-fake-{route}-0123456789abcdef"}
        return {
            "model": model or vendor.model,
            "api_base": self.url + vendor.base,
            **(vendor.account(self.url) if vendor.account else key),
            **vendor.options,
        }

    def drop_connections(self):
        self._listener.drop_connections()

    @property
    def open_streams(self):
        return len(self._listener.streams)

    @property
    def open_connections(self):
        return len(self._listener.connections)

    def answer(self, path, headers, raw):
        """Record and check a request, and choose what it gets."""
        request = Request(route_of(path), path, headers, raw)
        try:
            self._check(request)
        except Refusal as refusal:
            self.requests.append(request)
            return request, self._refuse(request, refusal.status, str(refusal))
        with self._lock:  # so that the nth request gets the nth reply
            self.requests.append(request)
            reply = self._queue.popleft() if self._queue else None
        if reply is None and self.respond:
            try:
                reply = self.respond(request)
            except Exception as error:
                return request, self._refuse(request, 400, f"respond raised {error!r}")
        if reply is None:
            return request, self._refuse(request, 400, "the script has no reply left")
        if isinstance(reply, Raw) and isinstance(reply.body, str | bytes):
            body = reply.body
            self.memory.raw_bodies.append(body.encode() if isinstance(body, str) else body)
        return request, Reply(reply) if isinstance(reply, str) else reply

    def _check(self, request):
        require(request.route, f"no such endpoint: {request.path}", 404)
        route = ROUTES[request.route]
        request.body = read_json(request.raw)
        try:
            route.protocol.read(request)
            if self.strict:
                route.check(request, self)
                files.check(request, route.protocol.__name__.rpartition(".")[2])
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise Refusal(f"malformed request: {error!r}") from error
        streams = request.body.get("stream") or re.search(":streamGen|-stream$", request.path)
        require(streams, "only streaming requests are served")

    def _refuse(self, request, status, message):
        self.refused.append(f"{request.route}: {message}")
        return Fail(status, message)
