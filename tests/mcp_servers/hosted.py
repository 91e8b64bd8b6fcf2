"""A 2025 HTTP server on a thread, with sessions that a test can end, and its own OAuth issuer."""

import json
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Hosted(ThreadingHTTPServer):
    def __init__(self, token=None):
        super().__init__(("127.0.0.1", 0), Handler)
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.url, self.token = f"{self.origin}/mcp", token
        self.sessions, self.handshakes = set(), 0
        self.sent, self.ran = [], []  # the arguments of calls
        self.unknown_session = 404, "Session not found"
        self.is_down = self.forgets = False
        self.before_call = lambda: None

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status, body=None, headers=()):
        data = json.dumps(body).encode() if body else b""
        self.send_response(status)
        sized = {"Content-Type": "application/json", "Content-Length": len(data)}
        for name, value in (sized | dict(headers)).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    def refuse(self, status, message):
        error = {"code": -32000 if status == 400 else -32001, "message": message}
        no_id = {} if status == 400 else {"id": None}  # as the reference server sends them
        self.reply(status, {"jsonrpc": "2.0", **no_id, "error": error})

    def do_GET(self):
        origin = self.server.origin
        if self.path != "/.well-known/oauth-authorization-server":
            return self.reply(405 if self.path == "/mcp" else 404)
        issuer = {"issuer": origin, "token_endpoint": f"{origin}/token"}
        self.reply(200, {**issuer, "response_types_supported": ["code"]})

    def do_DELETE(self):
        self.server.sessions.discard(self.headers["Mcp-Session-Id"])
        self.reply(200)

    def do_POST(self):
        server, body = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        if self.path == "/token":
            return self.reply(200, {"access_token": server.token, "token_type": "Bearer"})
        if server.token and self.headers["Authorization"] != f"Bearer {server.token}":
            return self.reply(401, headers={"WWW-Authenticate": "Bearer"})
        self.answer(json.loads(body))

    def answer(self, request):
        server, method, session = self.server, request["method"], self.headers["Mcp-Session-Id"]
        if method == "tools/call":
            server.sent.append(arguments := request["params"]["arguments"])
            server.before_call()
        if method == "initialize":
            if server.is_down:
                return self.refuse(503, "Starting up")
            server.sessions.add(session := uuid.uuid4().hex)
            server.handshakes += 1
            result = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}}
            result["serverInfo"] = {"name": "hosted", "version": "1"}
        elif session is None:
            return self.refuse(400, "Initialize first")
        elif session not in server.sessions or (method == "tools/call" and server.forgets):
            return self.refuse(*server.unknown_session)
        elif method == "tools/list":
            schema = {"type": "object", "additionalProperties": True}
            result = {"tools": [{"name": "note", "inputSchema": schema}]}
        elif method != "tools/call":
            return self.reply(202)
        else:
            server.ran.append(arguments)
            if "fail" in arguments:
                return self.refuse(arguments["fail"], f"Failed for {self.headers['Authorization']}")
            result = {"content": [{"type": "text", "text": "Noted."}]}
        answer = {"jsonrpc": "2.0", "id": request["id"], "result": result}
        self.reply(200, answer, {"Mcp-Session-Id": session})
