"""OpenAI's chat completions, and its list of models."""

import re

import oracle
import pytest
from sdk import CHAT, Capital, openai_client, user

STORY = CHAT | {"messages": [user("Tell me a story.")], "temperature": 1.5, "max_tokens": 10}


def test_a_reply_is_that_of_llama_cpp(oai):
    reply = oai.chat.completions.create(**CHAT, logprobs=True, top_logprobs=3)
    (choice,) = reply.choices
    assert (choice.message.content, choice.finish_reason, reply.model) == (oracle.ANSWER, "stop", "smol")
    usage, counts = reply.usage, (oracle.CHAT_TOKENS, len(oracle.ANSWER_LOGPROBS))
    assert (usage.prompt_tokens, usage.completion_tokens, usage.total_tokens) == (*counts, sum(counts))
    entries = choice.logprobs.content
    assert [entry.logprob for entry in entries] == pytest.approx(oracle.ANSWER_LOGPROBS, abs=oracle.TOLERANCE)
    assert b"".join(bytes(entry.bytes) for entry in entries[:-1]).decode() == oracle.ANSWER
    for entry in entries:
        first, second, third = entry.top_logprobs
        assert (first.token, first.logprob) == (entry.token, entry.logprob)
        assert first.logprob >= second.logprob >= third.logprob


def test_a_stream_adds_up_to_the_whole(oai):
    request = STORY | {"seed": 1, "n": 2, "logprobs": True, "top_logprobs": 2, "stop": "."}
    whole = oai.chat.completions.create(**request)
    with oai.chat.completions.stream(**request, stream_options={"include_usage": True}) as stream:
        deltas = [event.delta for event in stream if event.type == "content.delta"]
        streamed = stream.current_completion_snapshot
    assert len(deltas) > 2
    for ours, theirs in zip(streamed.choices, whole.choices, strict=True):
        assert (ours.message.content, ours.finish_reason) == (theirs.message.content, theirs.finish_reason)
        assert ours.logprobs.model_dump() == theirs.logprobs.model_dump()
    assert streamed.usage.total_tokens == whole.usage.total_tokens


def test_a_reply_without_text_is_an_empty_string_when_streamed_too(oai):
    request = CHAT | {"stop": oracle.ANSWER[:3]}
    with oai.chat.completions.stream(**request) as stream:
        assert stream.get_final_completion().choices[0].message.content == ""
    assert oai.chat.completions.create(**request).choices[0].message.content == ""


@pytest.mark.parametrize(
    ("stop", "text"),
    [("al of Fr", "The capit"), ("ari", "The capital of France is P"), (["Paris!", "France!"], oracle.ANSWER)],
    ids=["across tokens", "inside a token", "nearly matched"],
)
def test_stop_strings(oai, stop, text):
    choice = oai.chat.completions.create(**CHAT, stop=stop).choices[0]
    assert (choice.message.content, choice.finish_reason) == (text, "stop")
    chunks = oai.chat.completions.create(**CHAT, stop=stop, stream=True)
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == text


@pytest.mark.parametrize("field", ["max_tokens", "max_completion_tokens"])
def test_the_limit_ends_a_reply(oai, field):
    reply = oai.chat.completions.create(**CHAT | {field: 2})
    choice = reply.choices[0]
    assert (choice.message.content, choice.finish_reason, reply.usage.completion_tokens) == ("The capital", "length", 2)


def test_a_seed_repeats_a_reply_and_choices_count_up_from_it(oai):
    reply = oai.chat.completions.create(**STORY, seed=7, n=3)
    texts = [choice.message.content for choice in reply.choices]
    assert [choice.index for choice in reply.choices] == [0, 1, 2] and len(set(texts)) == 3
    single = oai.chat.completions.create(**STORY, seed=9)
    assert single.choices[0].message.content == texts[2]
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (single.usage.prompt_tokens, 30)


def test_logit_bias_forces_and_bans(oai):
    def text(bias):
        return oai.chat.completions.create(**CHAT | {"max_tokens": 3}, logit_bias=bias).choices[0].message.content

    assert text({str(oracle.IDS[" Paris"]): 100}) == " Paris" * 3
    assert not text({str(oracle.IDS["The"]): -100}).startswith("The ")


def test_parts_and_the_developer_role_are_text_and_the_system_role(oai):
    def parts(*texts):
        return [{"type": "text", "text": text} for text in texts]

    def choice(*messages):
        return oai.chat.completions.create(**CHAT | {"messages": messages, "max_tokens": 2}, logprobs=True).choices[0]

    plain = choice({"role": "system", "content": "Be brief."}, user("Hello.\nWho are you?"))
    assert choice({"role": "developer", "content": parts("Be brief.")}, user(parts("Hello.", "Who are you?"))) == plain
    assert choice(user("Hello.\nWho are you?")) != plain


def test_a_prefilled_turn_is_continued(oai):
    start = "The capital of"
    reply = oai.chat.completions.create(
        **CHAT | {"messages": [*CHAT["messages"], {"role": "assistant", "content": start}]}
    )
    assert start + reply.choices[0].message.content == oracle.ANSWER


def test_a_second_turn_computes_only_its_new_tokens(oai):
    messages = [{"role": "system", "content": "Answer in one sentence."}, *CHAT["messages"]]
    first = oai.chat.completions.create(**CHAT | {"messages": messages})
    messages += [first.choices[0].message, user("What is the capital of Italy?")]
    second = oai.chat.completions.create(**CHAT | {"messages": messages})
    assert "Rome" in second.choices[0].message.content
    # The token that ended the first reply had not gone through the model.
    assert second.usage.prompt_tokens_details.cached_tokens == first.usage.total_tokens - 1
    afresh = oai.chat.completions.create(**CHAT | {"messages": messages}, extra_body={"cache_prompt": False})
    assert (afresh.usage.prompt_tokens_details.cached_tokens, afresh.choices) == (0, second.choices)


def test_structured_output(oai):
    parsed = oai.chat.completions.parse(**CHAT, response_format=Capital).choices[0].message.parsed
    assert parsed.city == "Paris"
    with oai.chat.completions.stream(**CHAT, response_format=Capital) as stream:
        assert stream.get_final_completion().choices[0].message.parsed == parsed
    reply = oai.chat.completions.create(**CHAT | {"max_tokens": 3}, response_format={"type": "json_object"})
    assert reply.choices[0].message.content.startswith("{")


@pytest.mark.parametrize("constraint", [{"regex": r"\d{3}-東京"}, {"grammar": 'root ::= [0-9]{3} "-東京"'}])
def test_a_regular_expression_and_a_grammar(oai, constraint):
    chunks = oai.chat.completions.create(**CHAT, extra_body=constraint, stream=True)
    assert re.fullmatch(r"\d{3}-東京", "".join(chunk.choices[0].delta.content or "" for chunk in chunks))


def test_models(oai):
    (model,) = oai.models.list()
    assert model.id == "smol" and oai.models.retrieve("smol") == model


def test_the_routes_answer_without_v1(server):
    with openai_client(server, root="") as oai:
        assert [model.id for model in oai.models.list()] == ["smol"]
        assert oai.chat.completions.create(**CHAT | {"max_tokens": 1}).choices[0].message.content == "The"
        assert oai.responses.create(model="smol", input=oracle.QUESTION, max_output_tokens=1).usage.output_tokens == 1
        assert oai.completions.create(model="smol", prompt="a", max_tokens=1).usage.completion_tokens == 1
        assert len(oai.embeddings.create(model="smol", input="a", encoding_format="float").data[0].embedding) == 576
