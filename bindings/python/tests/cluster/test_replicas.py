"""Two replicas on a Ray that the command starts, as a client sees them."""

import json
import re
from contextlib import ExitStack

import psutil
import pytest
from service import CLUSTER, PATIENCE, SMOL, Service, events, eventually, replicas

KEY = {"Authorization": "Bearer sesame"}
ENDLESS = {"prompt": "Once", "stream": True, "ignore_eos": True}
QUESTION = {"messages": [{"role": "user", "content": "What is the capital of France?"}], "temperature": 0}


@pytest.fixture(scope="module")
def service():
    flags = ("--replicas", 2, "--api-key", "sesame", "-np", 2, "--max-requests", 2, "--max-body", 1)
    with Service(CLUSTER, *SMOL, *flags) as service:
        yield service


def test_the_routes_are_those_of_serve(service):
    status, text = service.call("/v1/chat/completions", QUESTION, KEY)
    answer = json.loads(text)["choices"][0]["message"]["content"]
    assert status == 200 and "Paris" in answer
    *chunks, done = events(service.call("/v1/chat/completions", QUESTION | {"stream": True}, KEY)[1])
    assert done == "[DONE]" and "".join(chunk["choices"][0]["delta"].get("content") or "" for chunk in chunks) == answer
    for path, body, part in [
        (
            "/v1/responses",
            {"input": "Hi", "max_output_tokens": 16, "stream": True},
            "event: response.output_text.delta",
        ),
        ("/v1/messages", QUESTION | {"max_tokens": 16}, "Paris"),
        ("/v1/embeddings", {"input": "Hi"}, '"embedding"'),
        ("/v1/models?unused=%C3%A9", None, "SmolLM2"),
    ]:
        status, text = service.call(path, body, KEY)
        assert status == 200 and part in text, path


def test_refusals_reach_the_client(service):
    for expected, body, headers in [
        (401, QUESTION, {}),
        (401, b"this never ends", {"Content-Length": "1000", "Authorization": "Bearer other"}),
        (400, b"{", {"x-api-key": "sesame"}),
        (403, QUESTION, KEY | {"Origin": "https://example.com"}),
        (403, QUESTION, KEY | {"Host": "example.com"}),
        (400, b"{", KEY),
        (413, b" " * (2**20 + 1), KEY),
    ]:
        status, text = service.call("/v1/chat/completions", body, headers)
        assert status == expected and json.loads(text)["error"]["message"]


def test_only_one_guarded_port_of_each_replica_is_beyond_loopback(service):
    def is_open(each):
        return each.status == psutil.CONN_LISTEN and not each.laddr.ip.endswith(("127.0.0.1", "::1"))

    processes = [root := psutil.Process(service.process.pid), *root.children(recursive=True)]
    owners = [process for process in processes for each in process.net_connections() if is_open(each)]
    assert len(owners) == len(set(owners)) and set(owners) <= set(replicas())
    (raylet,) = (process for process in processes if process.name() == "raylet")
    assert raylet.environ()["RAY_AUTH_MODE"] == "token"


def test_a_conversation_returns_to_the_replica_that_holds_it(service):
    conversations = [[{"role": "user", "content": f"Remember the number {number}. " * 40}] for number in range(3)]
    for turn in range(3):
        for messages in conversations:
            reply = json.loads(service.call("/v1/chat/completions", {"messages": messages, "max_tokens": 4}, KEY)[1])
            assert turn == 0 or reply["usage"]["prompt_tokens_details"]["cached_tokens"] > 240
            messages += [reply["choices"][0]["message"], {"role": "user", "content": "Go on."}]


def test_too_many_requests_are_refused_and_those_that_leave_make_room(service):
    for _ in range(2):
        with ExitStack() as streams:
            for _ in range(4):
                assert streams.enter_context(service.open("/v1/completions", ENDLESS, KEY)).status == 200
            assert service.call("/v1/completions", ENDLESS, KEY)[0] == 429 and service.is_healthy()
        # The replicas would need minutes to finish those.
        eventually(lambda: all(running(service) == 0 for _ in range(20)))
    generated = re.search(r"\nllamero_generated_tokens\S* (\d+)", service.call("/metrics", None, KEY)[1])
    assert int(generated[1]) < 4096


def running(service):
    return sum(slot["is_processing"] for slot in json.loads(service.call("/slots", None, KEY)[1]))


@pytest.mark.parametrize("flags", [(), ("--stages", 2)])
def test_a_model_that_cannot_load_is_named(flags):
    service = Service(CLUSTER, "-m", "absent.gguf", *flags)
    assert service.process.wait(PATIENCE) == 1
    assert re.search(r"^error: .*absent\.gguf", service.log(), re.MULTILINE), service.log()
