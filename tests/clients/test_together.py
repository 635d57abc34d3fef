"""Requests that run at once."""

import threading
from concurrent.futures import ThreadPoolExecutor

from sdk import CHAT, openai_client, user
from served import SMOL, Served

TOPICS = "rivers bread chess volcanoes jazz bees trains glass".split()
SHARED = {"role": "system", "content": "You write for children, in short and plain sentences. " * 4}
# Half share more than a page of their start, and all differ in the lengths of their prompts and of their replies.
REQUESTS = [
    CHAT
    | {
        "messages": [SHARED] * (number % 2) + [user(f"Tell me about {TOPICS[number // 2]}." + " Please." * number)],
        "max_tokens": 8 + number,
        "logprobs": True,
        "top_logprobs": 3,
    }
    for number in range(16)
]


def test_sixteen_requests_at_once_return_what_each_does_alone():
    with Served(*SMOL, "-c", 512, "-np", 1, "--cache-ram", 0) as server, openai_client(server) as oai:
        alone = [oai.chat.completions.create(**request, extra_body={"cache_prompt": False}) for request in REQUESTS]
        assert server.metrics()["cached_tokens_total"] == 0
    assert len({reply.choices[0].message.content for reply in alone}) >= len(TOPICS)

    barrier = threading.Barrier(len(REQUESTS))
    with Served(*SMOL, "-c", 4096, "-np", len(REQUESTS)) as server, openai_client(server) as oai:

        def send(request):
            barrier.wait()
            return oai.chat.completions.create(**request)

        with ThreadPoolExecutor(len(REQUESTS)) as pool:
            together = list(pool.map(send, REQUESTS))
        totals = server.metrics()
    assert [reply.choices for reply in together] == [reply.choices for reply in alone]
    assert totals["generated_tokens_total"] > 4 * totals["batches_total"], "they did not share batches"
    assert totals["cached_tokens_total"] > 0
