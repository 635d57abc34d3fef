"""Each refusal raises the exception that the package has for it, and says why."""

import anthropic
import openai
import pytest
from sdk import CHAT, MESSAGE, RESPONSE, anthropic_client, openai_client, user
from served import SMOL, Served

PICTURE = "data:image/png;base64,AAAA"
LONG = [user("word " * 3000)]
BAD_SCHEMA = {"type": "json_schema", "name": "x", "schema": {"$ref": "#/$defs/missing"}}
ENDLESS = CHAT | {"max_tokens": 200, "extra_body": {"ignore_eos": True}}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"messages": [user([{"type": "image_url", "image_url": {"url": PICTURE}}])]}, "image_url"),
        ({"messages": []}, "message"),
        ({"messages": "Hello"}, "messages"),
        ({"messages": [{"content": "Hello"}]}, "role"),
        ({"messages": LONG}, r"30\d\d.*2048"),
        ({"tools": [{"type": "function", "function": {"name": "f"}}]}, "tools"),
        ({"response_format": {"type": "json_schema", "json_schema": BAD_SCHEMA}}, "missing"),
        ({"extra_body": {"grammar": "root ::= other"}}, "other"),
        ({"extra_body": {"mirostat": 2}}, "mirostat"),
        ({"temperature": "hot"}, "temperature"),
        ({"top_p": 2}, "top.p"),
        ({"n": 0}, "replies"),
        ({"logit_bias": {"99999": 1}}, "99999"),
        ({"top_logprobs": 2}, "logprobs"),
    ],
)
def test_chat_completions(oai, change, reason, stream):
    with pytest.raises(openai.BadRequestError, match=reason) as refusal:
        oai.chat.completions.create(**CHAT | change, stream=stream)
    assert refusal.value.type == "invalid_request_error"
    assert refusal.value.code == ("context_length_exceeded" if change.get("messages") is LONG else None)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"suffix": "end"}, "suffix"),
        ({"best_of": 2}, "best_of"),
        ({"prompt": [99999]}, "99999"),
        ({"prompt": []}, "prompt"),
    ],
)
def test_completions(oai, change, reason):
    with pytest.raises(openai.BadRequestError, match=reason):
        oai.completions.create(**{"model": "smol", "prompt": "a"} | change)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"previous_response_id": "resp_1"}, "previous_response_id"),
        ({"input": [user([{"type": "input_image", "image_url": PICTURE}])]}, "input_image"),
        ({"tools": [{"type": "web_search"}]}, "web_search"),
        ({"text": {"format": BAD_SCHEMA}}, "missing"),
    ],
)
def test_responses(oai, change, reason):
    with pytest.raises(openai.BadRequestError, match=reason):
        oai.responses.create(**RESPONSE | change)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"messages": [user([{"type": "image", "source": {"type": "url", "url": PICTURE}}])]}, "image"),
        ({"messages": LONG}, r"prompt is too long: 30\d\d tokens > 2048"),
        ({"tools": [{"name": "f", "input_schema": {"type": "object"}}]}, "tools"),
        ({"tools": [{"type": "web_search_20250305", "name": "web_search"}]}, "web_search"),
    ],
)
def test_messages(ant, change, reason):
    with pytest.raises(anthropic.BadRequestError, match=reason) as refusal:
        ant.messages.create(**MESSAGE | change)
    assert (refusal.value.body["type"], refusal.value.body["error"]["type"]) == ("error", "invalid_request_error")


def test_a_template_that_rejects_a_message_gives_its_reason(oai_agent):
    messages = [user("Hello"), {"role": "system", "content": "Be brief."}, user("Hello")]
    with pytest.raises(openai.BadRequestError, match="a system message must come first"):
        oai_agent.chat.completions.create(**CHAT | {"messages": messages})


def test_what_does_not_exist(oai, ant):
    with pytest.raises(openai.NotFoundError) as refusal:
        oai.models.retrieve("other")
    assert refusal.value.code == "model_not_found"
    with pytest.raises(openai.NotFoundError):
        oai.responses.retrieve("resp_1")
    with pytest.raises(anthropic.NotFoundError) as refusal:
        ant.models.retrieve("other")
    assert (refusal.value.body["type"], refusal.value.body["error"]["type"]) == ("error", "not_found_error")


def test_a_wrong_key(agent_server):
    with openai_client(agent_server, "wrong") as oai, pytest.raises(openai.AuthenticationError) as refusal:
        oai.chat.completions.create(**CHAT)
    assert refusal.value.code == "invalid_api_key"
    with anthropic_client(agent_server, "wrong") as ant, pytest.raises(anthropic.AuthenticationError):
        ant.messages.create(**MESSAGE)


@pytest.mark.parametrize("headers", [{"Origin": "https://example.com"}, {"Host": "example.com"}])
def test_another_site(oai, ant, headers):
    with pytest.raises(openai.PermissionDeniedError, match="--allow-"):
        oai.chat.completions.create(**CHAT, extra_headers=headers)
    with pytest.raises(anthropic.PermissionDeniedError, match="--allow-"):
        ant.messages.create(**MESSAGE, extra_headers=headers)


def test_too_large_too_many_and_too_late():
    huge = {"messages": [user("x" * (20 << 20))]}
    with Served(*SMOL, "-c", 512, "--max-requests", 1) as server:
        with openai_client(server) as oai, anthropic_client(server) as ant:
            # Python's own client reads nothing if it cannot send all, so the server must not just hang up.
            assert server.call("/v1/chat/completions", huge)[0] == 413
            with pytest.raises(openai.APIStatusError) as refusal:
                oai.chat.completions.create(**CHAT | huge)
            assert refusal.value.status_code == 413
            with pytest.raises(anthropic.ContentTooLargeError):
                ant.messages.create(**MESSAGE | huge)

            stream = oai.chat.completions.create(**ENDLESS, stream=True, stream_options={"include_usage": True})
            with pytest.raises(openai.RateLimitError) as refusal:
                oai.chat.completions.create(**CHAT)
            assert refusal.value.response.headers["retry-after"] == "1"
            with pytest.raises(anthropic.RateLimitError):
                ant.messages.create(**MESSAGE | {"messages": [user("x" * (8 << 20))]})

            server.process.terminate()
            while server.call("/health")[0] == 200:
                pass
            with pytest.raises(openai.InternalServerError, match="shutting down"):
                oai.chat.completions.create(**CHAT)
            with pytest.raises(anthropic.ServiceUnavailableError):
                ant.messages.create(**MESSAGE)
            assert list(stream)[-1].usage.completion_tokens == ENDLESS["max_tokens"]
