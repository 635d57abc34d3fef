"""Processes that are killed under load."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from service import CLUSTER, SMOL, Service, events, eventually, replicas, stages

TOKENS = 150
BODY = {"prompt": "Once upon a time", "max_tokens": TOKENS, "temperature": 0, "ignore_eos": True}


def attempt(service, streams, expected, on_start):
    """Whether the request was answered in full. If not, it must have said why. A hang is a timeout."""
    with service.open("/v1/completions", BODY | {"stream": streams}) as response:
        text = response.readline().decode()
        on_start()
        text += response.read().decode()
    *chunks, last = events(text) if streams and response.status == 200 else [json.loads(text)]
    if last == "[DONE]" or "choices" in last:
        assert "".join(chunk["choices"][0]["text"] for chunk in chunks or [last]) == expected
        return True
    assert response.status == (200 if text.startswith("data: ") else 503)
    assert any(cause in last["error"]["message"] for cause in ("is gone", "no replica is available")), last
    return False


@pytest.mark.parametrize(("flag", "victims"), [("--replicas", replicas), ("--stages", stages), ("--stages", replicas)])
def test_no_client_hangs_and_service_returns(two_nodes, flag, victims):
    with Service(CLUSTER, *SMOL, "--address", two_nodes, flag, 2) as service:
        expected = service.json("/v1/completions", BODY)["choices"][0]["text"]
        stop, streaming, outcomes = threading.Event(), threading.Semaphore(0), []

        def client(number):
            while not stop.is_set():
                outcomes.append(attempt(service, number < 4, expected, streaming.release))
                stop.wait(0 if outcomes[-1] else 0.2)

        with ThreadPoolExecutor(6) as pool:
            clients = [pool.submit(client, number) for number in range(6)]
            try:
                for _ in range(3):
                    streaming.acquire()
                count, victim = len(victims()), victims()[0]
                victim.kill()
                eventually(lambda: False in outcomes)
                eventually(lambda: victim not in victims() and len(victims()) == count)
                eventually(lambda: service.log().count(" is ready\n") > (2 if flag == "--replicas" else 1))
                returned = len(outcomes)
                eventually(lambda: len(outcomes) >= returned + 8 and all(outcomes[-8:]))
            finally:
                stop.set()
                for each in clients:
                    each.result()
        assert len(replicas()) + len(stages()) == 2


def test_a_stage_that_dies_idle_is_replaced(two_nodes):
    with Service(CLUSTER, *SMOL, "--address", two_nodes, "--stages", 2) as service:
        stages()[0].kill()
        eventually(lambda: service.log().count(" is ready\n") == 2 and service.is_healthy())
        assert service.json("/v1/completions", BODY)["usage"]["completion_tokens"] == TOKENS


def test_a_key_in_the_environment_reaches_other_nodes(two_nodes):
    with Service(CLUSTER, *SMOL, "--address", two_nodes, variables={"LLAMA_API_KEY": "sesame"}) as service:
        assert service.call("/v1/models")[0] == 401
        assert service.call("/v1/models", None, {"Authorization": "Bearer sesame"})[0] == 200
