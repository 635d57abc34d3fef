"""OpenAI's responses."""

import oracle
import pytest
from sdk import RESPONSE, Capital, user

LOGPROBS = {"include": ["message.output_text.logprobs"], "top_logprobs": 2}


def test_a_reply_is_that_of_llama_cpp(oai):
    response = oai.responses.create(**RESPONSE, **LOGPROBS, metadata={"a": "b"})
    assert (response.output_text, response.status, response.metadata) == (oracle.ANSWER, "completed", {"a": "b"})
    assert (response.usage.input_tokens, response.usage.output_tokens) == (oracle.CHAT_TOKENS, 8)
    logprobs = [entry.logprob for entry in response.output[0].content[0].logprobs]
    assert logprobs == pytest.approx(oracle.ANSWER_LOGPROBS, abs=oracle.TOLERANCE)


def test_a_stream_has_each_event_in_its_place(oai):
    events = list(oai.responses.create(**RESPONSE, **LOGPROBS, stream=True))
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert [event.type.removeprefix("response.") for event in events] == [
        *["created", "in_progress", "output_item.added", "content_part.added"],
        *["output_text.delta"] * 7,
        *["output_text.done", "content_part.done", "output_item.done", "completed"],
    ]
    deltas, (done, _, item, completed) = events[4:-4], events[-4:]
    assert "".join(event.delta for event in deltas) == done.text == oracle.ANSWER
    assert [[entry.token for entry in event.logprobs] for event in deltas] == [[token] for token in oracle.IDS]
    assert [entry.logprob for entry in done.logprobs] == [entry.logprob for entry in item.item.content[0].logprobs]
    assert completed.response.output == [item.item]
    assert {event.item_id for event in deltas} == {item.item.id}


def test_the_limit_leaves_a_response_incomplete(oai):
    request = RESPONSE | {"max_output_tokens": 2}
    *_, last = oai.responses.create(**request, stream=True)
    assert last.type == "response.incomplete"
    for response in (last.response, oai.responses.create(**request)):
        assert (response.status, response.incomplete_details.reason) == ("incomplete", "max_output_tokens")
        assert (response.output_text, response.output[0].status) == ("The capital", "incomplete")


def test_output_goes_back_in_as_input(oai):
    items = [user([{"type": "input_text", "text": oracle.QUESTION}])]
    request = RESPONSE | {"instructions": "You know geography.", "input": items}
    first = oai.responses.create(**request)
    items += [*first.output, user("What is the capital of Italy?")]
    second = oai.responses.create(**request)
    assert "Paris" in first.output_text and "Rome" in second.output_text
    assert second.usage.input_tokens_details.cached_tokens == first.usage.total_tokens - 1


def test_structured_output(oai):
    parsed = oai.responses.parse(**RESPONSE, text_format=Capital).output_parsed
    assert parsed.city == "Paris"
    with oai.responses.stream(**RESPONSE, text_format=Capital) as stream:
        assert stream.get_final_response().output_parsed == parsed
