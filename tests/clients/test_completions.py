"""OpenAI's completions, as evaluation harnesses use them."""

import oracle
import pytest
from sdk import GREEDY, openai_client

START = "The capital of France is"
TEXT = {"model": "smol", "prompt": START, "max_tokens": 6, **GREEDY}


@pytest.fixture
def lenient(server):
    """The package's types have no null for a chunk's `finish_reason` or a first token's score, but the API has."""
    with openai_client(server, strict=False) as client:
        yield client


def test_a_prompt_is_text_or_tokens_or_a_list_of_either(oai):
    ids = list(oracle.IDS.values())[:5]
    (alone,) = oai.completions.create(**TEXT, logprobs=2).choices
    assert alone.text.startswith(" Paris") and alone.finish_reason == "length"
    assert "".join(alone.logprobs.tokens) == alone.text
    assert oai.completions.create(**TEXT | {"prompt": ids}, logprobs=2).choices == [alone]
    for prompts in ([START, "The capital"], [ids, ids[:2]]):
        reply = oai.completions.create(**TEXT | {"prompt": prompts}, n=2)
        first, again, second, _ = (choice.text for choice in reply.choices)
        assert first == again == alone.text != second
        assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (7, 24)


@pytest.mark.parametrize("prompt", [oracle.ANSWER, [list(oracle.IDS.values())]], ids=["text", "tokens"])
def test_echo_scores_a_prompt_as_llama_cpp_does(lenient, prompt):
    reply = lenient.completions.create(**TEXT | {"prompt": prompt, "max_tokens": 0}, echo=True, logprobs=1)
    (choice,) = reply.choices
    scores = choice.logprobs
    assert (choice.text, choice.finish_reason, reply.usage.completion_tokens) == (oracle.ANSWER, "length", 0)
    assert scores.tokens == list(oracle.IDS)
    assert scores.text_offset == [oracle.ANSWER.index(token) for token in oracle.IDS]
    assert scores.token_logprobs[0] is None and scores.top_logprobs[0] is None
    assert scores.token_logprobs[1:] == pytest.approx(oracle.PROMPT_LOGPROBS, abs=oracle.TOLERANCE)
    assert scores.top_logprobs[5] == {" Paris": scores.token_logprobs[5]}


@pytest.mark.parametrize("max_tokens", [0, 6])
def test_a_stream_adds_up_to_the_whole(lenient, max_tokens):
    request = TEXT | {"prompt": "東京 is the capital of", "max_tokens": max_tokens, "echo": True, "logprobs": 2}
    whole = lenient.completions.create(**request)
    *chunks, last = lenient.completions.create(**request, stream=True, stream_options={"include_usage": True})
    pieces, (choice,) = [chunk.choices[0] for chunk in chunks], whole.choices
    assert "".join(piece.text for piece in pieces) == choice.text and choice.text.startswith(request["prompt"])
    for column, values in choice.logprobs:
        assert [value for piece in pieces for value in getattr(piece.logprobs, column)] == values
    assert [piece.finish_reason for piece in pieces] == [None] * (len(pieces) - 1) + ["length"]
    assert (last.choices, last.usage.total_tokens) == ([], whole.usage.total_tokens)
