"""A server process, its clients, and the actors behind it."""

import http.client
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import psutil

ROOT = Path(__file__).resolve().parents[4]
SMOL = ("-hf", "HuggingFaceTB/SmolLM2-135M-Instruct", "--quant", "q8_0")
CLUSTER = ("-m", "llamero.cluster")
ALONE = ("-c", "import sys, llamero._command as command; sys.exit(command.main())")
# Only a hang takes this long.
PATIENCE = 180


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.05)
    return value


def actors(title):
    """Ray names each worker after its actor. Only those that descend from this test count."""
    found = []
    for process in psutil.Process().children(recursive=True):
        try:
            found += [process] if re.match(f"ray::{title}", " ".join(process.cmdline())) else []
        except psutil.Error:
            pass
    return found


def replicas():
    return actors("ServeReplica")


def stages():
    return actors("Stage")


class Service:
    """SIGTERM must end it with status 0, and leave no actor."""

    def __init__(self, program, *flags, variables=None):
        self.output = tempfile.NamedTemporaryFile()
        command = [sys.executable, *program, "serve", "--port", 0, "-ngl", 0, "-t", 1, "-c", 4096, *flags]
        environment = os.environ | (variables or {})
        self.process = subprocess.Popen(map(str, command), stdout=self.output, stderr=self.output, env=environment)

    def __enter__(self):
        try:
            self.port = int(self.wait_for(r"listening on http://127\.0\.0\.1:(\d+)\n")[1])
            eventually(lambda: self.is_healthy() or self.check_running())
        except BaseException:
            self.process.terminate()
            raise
        return self

    def __exit__(self, *failure):
        self.process.terminate()
        try:
            assert self.process.wait(PATIENCE) == 0 and "panicked" not in self.log()
            eventually(lambda: not replicas() and not stages())
        finally:
            self.process.kill()
            print(self.log())

    def log(self):
        return Path(self.output.name).read_text()

    def check_running(self):
        assert self.process.poll() is None, self.log()

    def wait_for(self, pattern):
        return eventually(lambda: re.search(pattern, self.log()) or self.check_running())

    def is_healthy(self):
        try:
            return self.call("/health")[0] == 200
        except ConnectionError:
            return False

    @contextmanager
    def open(self, path, body=None, headers=None):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)
        try:
            data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
            connection.request("GET" if data is None else "POST", path, data, headers or {})
            with connection.getresponse() as response:
                yield response
        finally:
            connection.close()

    def call(self, path, body=None, headers=None):
        with self.open(path, body, headers) as response:
            return response.status, response.read().decode()

    def json(self, path, body=None):
        status, text = self.call(path, body)
        assert status == 200, text
        return json.loads(text)


def events(stream):
    lines = [line.removeprefix("data: ") for line in stream.split("\n") if line.startswith("data: ")]
    return [line if line == "[DONE]" else json.loads(line) for line in lines]
