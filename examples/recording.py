"""Record a model server's HTTP replies, and serve them again on loopback."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import urllib3

NOT_RECORDED = (
    "The recording has no reply to this: it holds only the default conversation. "
    "To ask anything else, or after changing the tools, add --local or --model NAME."
)


@contextmanager
def record(api_base, path):
    """Yield a URL that relays to `api_base`. Only a block that succeeds overwrites `path`."""
    exchanges = []

    def relay(request):
        url = f"{api_base}/chat/completions"
        reply = urllib3.request(
            "POST", url, json=request, preload_content=False, timeout=None, retries=False
        )
        return reply.status, keep(request, reply) if reply.status == 200 else [reply.read()]

    def keep(request, reply):
        with reply:
            lines = []
            for line in reply:
                lines.append(line)
                if line.startswith(b"data: [DONE]"):  # the client may hang up once it has this
                    events = b"".join(lines).decode().strip().split("\n\n")
                    exchanges.append({"inputs": _inputs(request), "events": events})
                yield line

    with _serving(relay) as url:
        yield url
    path.write_text(json.dumps(exchanges, indent=1) + "\n", encoding="utf-8")


def replay(path):
    """A context that yields a URL. A reply is served only for the inputs that it was given to."""
    exchanges = json.loads(path.read_bytes())

    def look_up(request):
        for exchange in exchanges:
            if exchange["inputs"] == _inputs(request):
                return 200, (f"{event}\n\n".encode() for event in exchange["events"])
        return 400, [json.dumps({"error": {"message": NOT_RECORDED}}).encode()]

    return _serving(look_up)


def _inputs(request):
    """The questions and tool results so far."""
    return [m["content"] for m in request["messages"] if m["role"] in ("user", "tool")]


@contextmanager
def _serving(answer):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            status, body = answer(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(status)
            kind = "text/event-stream" if status == 200 else "application/json"
            self.send_header("Content-Type", kind)
            self.end_headers()
            with suppress(ConnectionError):
                self.wfile.writelines(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1"
        finally:
            server.shutdown()
