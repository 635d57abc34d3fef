"""A scripted stand-in for `llamero serve`, which serves the real page."""

import json
import select
import threading
import time
from collections import deque
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, urlsplit

PAGE = Path(__file__).resolve().parents[2] / "crates" / "llamero-server" / "page"
POLICY = "default-src 'self'; frame-ancestors 'none'"
TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
TIMINGS = {"prompt_n": 12, "cache_n": 30, "predicted_n": 7, "predicted_per_second": 41.267}

# A reply is a list of steps: bytes to send, or an event to wait for.
Step = bytes | threading.Event


@dataclass
class Refusal:
    status: int
    message: str


def event(data: dict[str, Any]) -> bytes:
    return f"data: {json.dumps(data, ensure_ascii=False)}\n\n".encode()


def delta(**fields: str | None) -> bytes:
    return event({"choices": [{"delta": fields, "finish_reason": None}]})


def ending(reason: str = "stop") -> bytes:
    last = event({"choices": [{"delta": {}, "finish_reason": reason}]})
    return last + event({"choices": [], "timings": TIMINGS}) + b"data: [DONE]\n\n"


class MockServer(ThreadingHTTPServer):
    # A browser opens more connections at once than the default of five.
    request_queue_size = 64

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.prefix = "/"
        self.key: str | None = None
        self.loading = False
        # Each model's default temperature. The first is 0.8 as a 32-bit float.
        self.models = {"tiny-model": 0.800000011920929}
        self.replies: deque[list[Step] | Refusal] = deque()
        self.requests: list[dict[str, Any]] = []
        self.hung_up = threading.Event()

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.server_port}{self.prefix}"

    def script(self, *steps: Step) -> None:
        """Queues a reply. Like a real one, it opens with a role and no content."""
        self.replies.append([b": waiting\n\n", delta(role="assistant", content=None), *steps])

    def say(self, text: str) -> None:
        self.script(delta(content=text), ending())


class Handler(BaseHTTPRequestHandler):
    server: MockServer

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def route(self) -> str:
        path = urlsplit(self.path).path
        return path[len(self.server.prefix) :] if path.startswith(self.server.prefix) else "outside"

    def do_GET(self) -> None:
        name = self.route() or "index.html"
        if name in {file.name for file in PAGE.iterdir()}:
            self.begin(200, TYPES[(PAGE / name).suffix])
            self.wfile.write((PAGE / name).read_bytes())
        elif name not in ("props", "v1/models"):
            self.refuse(Refusal(404, "Not found"))
        elif refusal := self.refusal():
            self.refuse(refusal)
        elif name == "v1/models":
            self.send_json(200, {"data": [{"id": model} for model in self.server.models]})
        else:
            model = parse_qs(urlsplit(self.path).query).get("model", list(self.server.models))[0]
            params = {"temperature": self.server.models[model], "top_k": 40, "top_p": 0.95, "min_p": 0.05}
            params |= {"repeat_penalty": 1.0, "presence_penalty": 0.0, "max_tokens": -1, "seed": 2**32 - 1}
            defaults = {"n_ctx": 4096, "params": params}
            self.send_json(200, {"model_alias": model, "default_generation_settings": defaults})

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.route() != "v1/chat/completions":
            return self.refuse(Refusal(404, "Not found"))
        if refusal := self.refusal():
            return self.refuse(refusal)
        self.server.requests.append(body)
        reply = self.server.replies.popleft()
        if isinstance(reply, Refusal):
            return self.refuse(reply)
        self.begin(200, "text/event-stream")
        for step in reply:
            if isinstance(step, bytes):
                self.wfile.write(step)
            elif not self.wait(step):
                return

    def wait(self, gate: threading.Event) -> bool:
        """Waits for the test to open a gate, and gives up if the browser hangs up first."""
        deadline = time.monotonic() + 60
        while not gate.wait(0.02) and time.monotonic() < deadline:
            if select.select([self.connection], [], [], 0)[0]:
                self.server.hung_up.set()
                return False
        return gate.is_set()

    def refusal(self) -> Refusal | None:
        if self.server.key and self.headers["Authorization"] != f"Bearer {self.server.key}":
            return Refusal(401, "Invalid API key")
        return Refusal(503, "Loading model") if self.server.loading else None

    def refuse(self, refusal: Refusal) -> None:
        self.send_json(refusal.status, {"error": {"message": refusal.message, "type": "error", "code": refusal.status}})

    def send_json(self, status: int, body: dict[str, Any]) -> None:
        self.begin(status, "application/json")
        self.wfile.write(json.dumps(body).encode())

    def begin(self, status: int, content_type: str) -> None:
        self.send_response(status)
        self.send_header("Content-Type", f"{content_type}; charset=utf-8")
        self.send_header("Content-Security-Policy", POLICY)
        self.end_headers()
