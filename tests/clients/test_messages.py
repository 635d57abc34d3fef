"""Anthropic's messages."""

import oracle
import pytest
from sdk import MESSAGE, Capital, user


def input_tokens(usage):
    return usage.input_tokens + usage.cache_read_input_tokens + usage.cache_creation_input_tokens


@pytest.mark.parametrize(
    ("change", "text", "reason", "sequence", "tokens"),
    [
        ({}, oracle.ANSWER, "end_turn", None, 8),
        ({"max_tokens": 2}, "The capital", "max_tokens", None, 2),
        ({"stop_sequences": ["London", "f Fr"]}, "The capital o", "stop_sequence", "f Fr", 4),
    ],
)
def test_each_end_whole_and_streamed(ant, change, text, reason, sequence, tokens):
    whole = ant.messages.create(**MESSAGE | change)
    with ant.messages.stream(**MESSAGE | change) as stream:
        assert "".join(stream.text_stream) == text
        streamed = stream.get_final_message()
    for message in (whole, streamed):
        assert [block.text for block in message.content] == [text]
        assert (message.stop_reason, message.stop_sequence) == (reason, sequence)
        assert (input_tokens(message.usage), message.usage.output_tokens) == (oracle.CHAT_TOKENS, tokens)
    assert (streamed.usage.input_tokens, streamed.usage.cache_read_input_tokens) == (1, oracle.CHAT_TOKENS - 1)


def test_a_stream_has_each_event_in_its_place(ant):
    assert [event.type for event in ant.messages.create(**MESSAGE, stream=True)] == [
        *["message_start", "content_block_start"],
        *["content_block_delta"] * 7,
        *["content_block_stop", "message_delta", "message_stop"],
    ]


def test_blocks_a_second_turn_and_the_count_of_tokens(ant):
    assert ant.messages.count_tokens(model="smol", messages=MESSAGE["messages"]).input_tokens == oracle.CHAT_TOKENS
    system = [{"type": "text", "text": "You teach geography.", "cache_control": {"type": "ephemeral"}}]
    messages = [user([{"type": "text", "text": oracle.QUESTION}])]
    first = ant.messages.create(**MESSAGE | {"messages": messages}, system=system)
    messages += [{"role": "assistant", "content": first.content}, user("What is the capital of Italy?")]
    second = ant.messages.create(**MESSAGE | {"messages": messages}, system=system[0]["text"])
    assert "Rome" in second.content[0].text
    assert second.usage.cache_read_input_tokens == input_tokens(first.usage) + first.usage.output_tokens - 1
    count = ant.messages.count_tokens(model="smol", messages=messages, system=system)
    assert count.input_tokens == input_tokens(second.usage)


def test_a_prefilled_turn_is_continued(ant):
    start = "The capital of"
    message = ant.messages.create(
        **MESSAGE | {"messages": [*MESSAGE["messages"], {"role": "assistant", "content": start}]}
    )
    assert start + message.content[0].text == oracle.ANSWER


def test_structured_output(ant):
    assert ant.messages.parse(**MESSAGE, output_format=Capital).parsed_output.city == "Paris"


def test_models(ant):
    (model,) = ant.models.list()
    assert (model.id, model.max_input_tokens) == ("smol", 2048) and ant.models.retrieve("smol") == model
