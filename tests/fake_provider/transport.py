"""HTTP/1.1 with keep-alive and chunked bodies, and the ways in which a stream can break."""

import json
import select
import socket
import socketserver
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from itertools import islice

from .accounts import VERTEX_TOKEN
from .replies import complete
from .routes import ROUTES
from .script import Fail, Raw

PING_SECONDS = 0.02


class Listener(socketserver.TCPServer):
    request_queue_size = 4096

    def __init__(self, provider, tls):
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, True, do_handshake_on_connect=False)
        self.provider = provider
        self.closing = False
        self.connections = {}  # socket: its thread
        self.streams = set()

    def run(self):
        while not self.closing:
            self.handle_request()

    def close(self):
        self.server_close()
        self.drop_connections()

    def drop_connections(self):
        for connection, thread in self.connections.copy().items():
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
            thread.join(1)  # bounded: a test's own `respond` or Raw body may be blocking

    def process_request(self, connection, address):
        thread = threading.Thread(target=self._serve, args=(connection, address), daemon=True)
        self.connections[connection] = thread
        self.provider.accepted += 1
        thread.start()

    def _serve(self, connection, address):
        try:
            self.finish_request(connection, address)
        except OSError:
            pass  # the client left
        except Exception as error:
            self.provider.refused.append(f"the fake provider failed: {error!r}")
        finally:
            self.shutdown_request(connection)
            del self.connections[connection]


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        """Stay silent: tests assert that nothing is printed."""

    def do_POST(self):
        received = self._read_body()
        if self.path.endswith(("/token", "/api/show")):  # Google's sign-in; Ollama's model card
            token = {"access_token": VERTEX_TOKEN, "expires_in": 3600}
            return self._send(200, "application/json", token)
        if self.command == "GET" and self.path.endswith("/content"):
            return self._send_file()
        request, reply = self.server.provider.answer(self.path, self.headers, received)
        protocol = ROUTES[request.route or "openai"].protocol
        if isinstance(reply, Fail):
            body = protocol.error(reply.status, reply.message) if reply.body is None else reply.body
            self._send(reply.status, "application/json", body, reply.headers)
        elif isinstance(reply, Raw) and isinstance(reply.body, str | bytes):
            self._send(reply.status, reply.content_type, reply.body)
        elif isinstance(reply, Raw):
            self._stream(reply.status, reply.content_type, reply.body)
        else:
            memory = self.server.provider.memory
            reply = complete(reply, request, memory)
            events = self._play(reply, protocol, protocol.events(reply, request, memory))
            content_type = getattr(protocol, "CONTENT_TYPE", "text/event-stream")
            self._stream(200, content_type, events, reply.delay)

    do_GET = do_POST

    def _send_file(self):
        found = self.server.provider.files.get(self.path.partition("/v1")[2])
        has_key = self.headers["x-api-key"] or self.headers["authorization"]
        self._send(401 if not has_key else 200 if found else 404, "application/binary", found or {})

    def do_CONNECT(self):
        """As a proxy, tunnel to another port on loopback."""
        self.server.provider.tunnels.append(self.headers)
        self.close_connection = True
        with socket.create_connection(("127.0.0.1", int(self.path.rpartition(":")[2]))) as far:
            self._head(200, {})
            other = {self.connection: far, far: self.connection}
            while True:
                source = select.select(list(other), [], [])[0][0]
                if not (received := source.recv(65536)):
                    return
                other[source].sendall(received)

    def _read_body(self):
        if self.headers.get("transfer-encoding") == "chunked":
            chunks = []
            while size := int(self.rfile.readline() or b"0", 16):
                chunks.append(self.rfile.read(size + 2)[:-2])
            self.rfile.readline()
            return b"".join(chunks)
        length = int(self.headers.get("content-length", 0))
        body = self.rfile.read(length)
        if len(body) < length:
            raise ConnectionAbortedError  # a cancelled upload is not a bad request
        return body

    def _play(self, reply, protocol, events):
        faults = (reply.cut_after, reply.end_after, reply.error_after, reply.stall_after)
        limit = min((count for count in faults if count is not None), default=None)
        for index, event in enumerate(islice(events, limit)):
            self._wait(reply.gap if index else 0)
            yield event
        if limit is None:
            return
        if limit == reply.cut_after:
            raise ConnectionAbortedError
        if limit == reply.error_after:
            yield protocol.ERROR_EVENT
        while limit == reply.stall_after:
            yield protocol.PING
            self._wait(PING_SECONDS)

    def _wait(self, seconds):
        """Sleep, but raise as soon as the client leaves."""
        if not seconds:
            return
        poll = select.poll()  # select() fails on descriptors above 1023
        poll.register(self.connection, select.POLLIN)
        if poll.poll(seconds * 1000):
            if not self.connection.recv(1, socket.MSG_PEEK):
                raise ConnectionAbortedError
            time.sleep(seconds)

    def _head(self, status, headers):
        self.send_response_only(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()

    def _send(self, status, content_type, body, headers=None):
        if not isinstance(body, bytes):
            body = (body if isinstance(body, str) else json.dumps(body)).encode()
        extra = {name.lower(): value for name, value in (headers or {}).items()}
        self._head(status, {"content-type": content_type, "content-length": len(body)} | extra)
        self.wfile.write(body)

    def _stream(self, status, content_type, chunks, delay=0):
        self.server.streams.add(self)
        try:
            self._wait(delay)
            self._head(status, {"content-type": content_type, "transfer-encoding": "chunked"})
            for chunk in filter(None, chunks):  # an empty chunk would end the body
                self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
        finally:
            self.server.streams.discard(self)
        self.wfile.write(b"0\r\n\r\n")
