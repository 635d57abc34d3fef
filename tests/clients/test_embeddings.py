"""Embeddings of all-MiniLM-L6-v2."""

import base64
import itertools
import math
import struct

import openai
import oracle
import pytest
from sdk import CHAT, openai_client
from served import Served

REQUEST = {"model": "mini", "input": oracle.SENTENCES}


@pytest.fixture(scope="module")
def embedder():
    with Served("-hf", "sentence-transformers/all-MiniLM-L6-v2", "--embeddings", "-ub", 64) as served:
        yield served


def rows(embedder, **change):
    with openai_client(embedder) as oai:
        return [entry.embedding for entry in oai.embeddings.create(**REQUEST | change, encoding_format="float").data]


def single(row):
    return struct.pack(f"<{len(row)}f", *row)


def test_similarities_are_those_of_sentence_transformers(embedder):
    pairs = itertools.combinations(rows(embedder), 2)
    similarities = [sum(x * y for x, y in zip(a, b, strict=True)) for a, b in pairs]
    assert similarities == pytest.approx(oracle.SIMILARITIES, abs=1e-3)


def test_base64_has_the_bits_of_the_numbers(embedder):
    expected = [single(row) for row in rows(embedder)]
    # The package asks for base64 by itself, but its type is for the decoded list, so it cannot be strict.
    with openai_client(embedder, strict=False) as oai:
        assert [single(entry.embedding) for entry in oai.embeddings.create(**REQUEST).data] == expected
        reply = oai.embeddings.create(**REQUEST, encoding_format="base64")
    assert [base64.b64decode(entry.embedding) for entry in reply.data] == expected
    assert [entry.index for entry in reply.data] == [0, 1, 2]
    # Words, punctuation, [CLS] and [SEP].
    assert reply.usage.prompt_tokens == reply.usage.total_tokens == 8 + 9 + 8


def test_a_text_alone_as_tokens_and_in_llama_cpps_shape(embedder):
    text, row = oracle.SENTENCES[1], rows(embedder)[1]
    tokens = embedder.json("/tokenize", {"content": text, "add_special": True})["tokens"]
    assert rows(embedder, input=text) == rows(embedder, input=tokens) == rows(embedder, input=[tokens]) == [row]
    assert embedder.json("/embedding", {"content": text}) == [{"index": 0, "embedding": [row]}]


def test_fewer_dimensions_are_normalized_again(embedder):
    start, short = rows(embedder)[0][:16], rows(embedder, dimensions=16)[0]
    assert short == pytest.approx([value / math.hypot(*start) for value in start], abs=1e-6)


def test_an_input_is_limited_by_the_context_and_not_by_the_batch(embedder):
    (row,) = rows(embedder, input="word " * 200)
    assert math.hypot(*row) == pytest.approx(1)
    with pytest.raises(openai.BadRequestError) as refusal:
        rows(embedder, input="word " * 600)
    assert refusal.value.code == "context_length_exceeded"


def test_it_cannot_chat(embedder):
    with openai_client(embedder) as oai, pytest.raises(openai.BadRequestError):
        oai.chat.completions.create(**CHAT)
