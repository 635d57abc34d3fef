"""A `llamero serve` process on a free loopback port. LLAMERO_BIN names the binary."""

import http.client
import json
import os
import re
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

EXACT_SMOL = ("-hf", "HuggingFaceTB/SmolLM2-135M-Instruct")
SMOL = (*EXACT_SMOL, "--quant", "q8_0")
TOOL_TEMPLATE = ("--chat-template-file", str(Path(__file__).with_name("tools.jinja")))
# The first start downloads the model.
START_SECONDS, REPLY_SECONDS = 600, 180


class Served:
    """Use it in a `with`, which fails unless SIGTERM then ends the server with status 0 and nothing has panicked."""

    def __init__(self, *flags: object) -> None:
        binary = os.environ.get("LLAMERO_BIN")
        if not binary:
            raise RuntimeError("set LLAMERO_BIN to the path of llamero")
        self.output = tempfile.NamedTemporaryFile()
        command = [binary, "serve", "--port", "0", "-ngl", "0", *map(str, flags)]
        self.process = subprocess.Popen(command, stdout=self.output, stderr=self.output)
        try:
            self.port = int(self.wait_for(r"listening on http://127\.0\.0\.1:(\d+)\n")[1])
            self.wait_for(" is ready")
        except BaseException:
            self.process.kill()
            raise
        self.url = f"http://127.0.0.1:{self.port}"

    def __enter__(self) -> "Served":
        return self

    def __exit__(self, *_: object) -> None:
        with self.output, self.process:
            self.process.terminate()
            try:
                status = self.process.wait(REPLY_SECONDS)
            finally:
                self.process.kill()
            if status != 0 or "panicked" in self.log():
                raise RuntimeError(f"the server ended with status {status}:\n{self.log()}")

    def log(self) -> str:
        return Path(self.output.name).read_text()

    def wait_for(self, pattern: str) -> re.Match[str]:
        deadline = time.monotonic() + START_SECONDS
        while not (found := re.search(pattern, self.log())):
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"the server did not start:\n{self.log()}")
            time.sleep(0.02)
        return found

    def call(self, path: str, body: Any = None) -> tuple[int, str]:
        """The status and the text of a GET, or of a POST if there is a body. Bytes are sent as they are."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=REPLY_SECONDS)
        try:
            data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
            connection.request("GET" if data is None else "POST", path, data)
            response = connection.getresponse()
            return response.status, response.read().decode()
        finally:
            connection.close()

    def json(self, path: str, body: Any = None) -> Any:
        status, text = self.call(path, body)
        if status != 200:
            raise RuntimeError(f"{path} answered {status}: {text}")
        return json.loads(text)

    def metrics(self) -> dict[str, float]:
        """Without the prefix of our names, and without the model's label."""
        samples = re.findall(r"^llamero_(\S+?)(?:\{model=.*\})? (\S+)$", self.call("/metrics")[1], re.MULTILINE)
        return {name: float(value) for name, value in samples}


def events(stream: str) -> list[Any]:
    """The data of each server-sent event. OpenAI's last is the string `[DONE]`."""
    lines = [line.removeprefix("data: ") for line in stream.split("\n") if line.startswith("data: ")]
    return [line if line == "[DONE]" else json.loads(line) for line in lines]
