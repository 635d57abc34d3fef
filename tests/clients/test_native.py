"""llama.cpp's routes, the habits of its clients, and Prometheus."""

import json
import math

import oracle
import pytest
from prometheus_client.parser import text_string_to_metric_families
from sdk import CHAT, user
from served import events

COMPLETION = {"prompt": oracle.CHAT_PROMPT, "temperature": 0}


def test_a_template_tokens_and_back(server):
    assert server.json("/apply-template", CHAT) == {"prompt": oracle.CHAT_PROMPT}
    tokens = server.json("/tokenize", {"content": oracle.ANSWER})
    assert tokens == {"tokens": list(oracle.IDS.values())}
    assert server.json("/detokenize", tokens) == {"content": oracle.ANSWER}
    assert server.json("/tokenize", {"content": ["The", 3575, " of France is Paris."]}) == tokens
    pieces = server.json("/tokenize", {"content": "The 東", "with_pieces": True})["tokens"]
    assert [piece["piece"] for piece in pieces] == ["The", [32, 230], [157], [177]]


def test_a_completion_whole_and_streamed(server):
    whole = server.json("/completion", COMPLETION | {"n_probs": 1, "return_tokens": True})
    assert (whole["content"], whole["stop_type"], whole["tokens"][:-1]) == (
        oracle.ANSWER,
        "eos",
        [*oracle.IDS.values()],
    )
    logprobs = [entry["logprob"] for entry in whole["completion_probabilities"]]
    assert logprobs == pytest.approx(oracle.ANSWER_LOGPROBS, abs=oracle.TOLERANCE)
    *pieces, last = events(server.call("/completion", COMPLETION | {"stream": True, "stop": [" is P"]})[1])
    assert "".join(piece["content"] for piece in pieces) == "The capital of France"
    assert (last["stop"], last["content"], last["stop_type"], last["stopping_word"]) == (True, "", "word", " is P")
    assert (last["timings"]["cache_n"], last["timings"]["prompt_n"]) == (oracle.CHAT_TOKENS - 1, 1)


def test_a_client_can_choose_the_fields(server):
    fields = ["content", "generation_settings/seed", "unknown"]
    reply = server.json("/completion", COMPLETION | {"n_predict": 1, "seed": 5, "response_fields": fields})
    assert reply == {"content": "The", "generation_settings/seed": 5}


def test_what_llama_server_lets_pass(server):
    habits = {"max_tokens": 2.0, "top_k": 40.0, "response_format": {}, "functions": [], "tools": [], "grammar": ""}
    assert server.json("/v1/chat/completions", CHAT | habits)["choices"][0]["message"]["content"] == "The capital"
    assert server.call("/v1/chat/completions", CHAT | {"max_tokens": 2.5})[0] == 400
    body = COMPLETION | {"max_tokens": 1, "logprobs": True, "stream": True}
    first, last, _ = events(server.call("/v1/completions", body)[1])
    assert [entry["id"] for entry in first["choices"][0]["logprobs"]["content"]] == [oracle.IDS["The"]]
    assert last["usage"]["total_tokens"] == oracle.CHAT_TOKENS + 1


@pytest.mark.parametrize("route", ["/completion", "/v1/chat/completions"])
def test_agents_find_llama_servers_words_for_a_full_context(server, route):
    status, text = server.call(route, {"prompt": "a " * 3000, "messages": [user("a " * 3000)]})
    error = json.loads(text)["error"]
    assert status == 400 and "exceeds the available context size" in error["message"]
    assert error["n_prompt_tokens"] > 3000 and error["n_ctx"] == 2048


def test_a_slot_is_saved_erased_and_restored(server):
    body = {"prompt": "Seven swans swam slowly past the mill", "temperature": 0, "n_predict": 4, "id_slot": 3}
    first = server.json("/completion", body)
    held, name = first["tokens_cached"], {"filename": "swans.bin"}
    assert server.json("/slots/3?action=save", name)["n_saved"] == held
    assert server.json("/slots/3?action=erase", {})["n_erased"] == held
    assert server.json("/slots")[3]["n_tokens"] == 0
    assert server.json("/slots/3?action=restore", name)["n_restored"] == held
    again = server.json("/completion", body)
    assert (again["content"], again["timings"]["prompt_n"]) == (first["content"], 1)


def test_props(server):
    props = server.json("/props")
    assert (props["total_slots"], props["default_generation_settings"]["n_ctx"]) == (4, 2048)
    assert (props["eos_token"], props["chat_template_caps"]["supports_tool_calls"]) == ("<|im_end|>", False)


def test_prometheus_reads_the_metrics(server, oai):
    def scrape():
        families = list(text_string_to_metric_families(server.call("/metrics")[1]))
        assert all(family.documentation and family.type != "unknown" for family in families)
        samples = [sample for family in families for sample in family.samples]
        for family in (family for family in families if family.type == "histogram"):
            buckets = [(float(each.labels["le"]), each.value) for each in family.samples if each.labels]
            assert buckets == sorted(buckets) == sorted(buckets, key=lambda bucket: bucket[1])
            assert buckets[-1] == (math.inf, family.samples[-1].value)
        return {sample.name: sample.value for sample in samples}

    before = scrape()
    oai.chat.completions.create(**CHAT, extra_body={"cache_prompt": False})
    after = scrape()
    change = {name: value - before.get(name, 0) for name, value in after.items()}
    assert change["llamero_prompt_tokens_total"] == change["llamacpp:prompt_tokens_total"] == oracle.CHAT_TOKENS
    assert change["llamero_generated_tokens_total"] == change["llamacpp:tokens_predicted_total"] == 8
    for name in ("queue", "first_token", "inter_token", "request"):
        assert change[f"llamero_{name}_seconds_count"] == 1
    seconds = [change[name] for name in ("llamacpp:prompt_seconds_total", "llamacpp:tokens_predicted_seconds_total")]
    assert min(seconds) > 0
    assert sum(seconds) + change["llamero_queue_seconds_sum"] == pytest.approx(change["llamero_request_seconds_sum"])
    assert after["llamero_requests_running"] == after["llamero_requests_queued"] == 0
    assert after["llamero_cache_usage_ratio"] == after["llamero_cache_pages_used"] / after["llamero_cache_pages"] > 0
