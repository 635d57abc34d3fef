"""Tool calls and reasoning in each API. SmolLM2 was trained for neither, so grammars and budgets force them."""

import json

import pytest
from sdk import CHAT, GREEDY, MESSAGE, RESPONSE, openai_client, user

QUESTION = user("What is the weather in Paris?")
# Only the tool's result can put this number in an answer.
RESULT, NUMBER = "It is 37 degrees in Paris.", "37"
REPORT = {"extra_body": GREEDY | {"regex": r"It is \d\d degrees", "thinking_budget_tokens": 0}}
SCHEMA = {
    "type": "object",
    "properties": {"city": {"type": "string", "enum": ["Paris", "Rome"]}},
    "required": ["city"],
    "additionalProperties": False,
}
ARGUMENTS = [{"city": "Paris"}, {"city": "Rome"}]
FUNCTIONS = [
    {"name": "weather", "parameters": SCHEMA, "strict": True},
    {"name": "clock", "parameters": {"type": "object", "properties": {}}, "strict": True},
]
CHAT_TOOLS = CHAT | {"max_tokens": 120, "tools": [{"type": "function", "function": tool} for tool in FUNCTIONS]}
RESPONSE_TOOLS = RESPONSE | {"max_output_tokens": 120, "tools": [{"type": "function", **tool} for tool in FUNCTIONS]}
MESSAGE_TOOLS = MESSAGE | {
    "max_tokens": 120,
    "tools": [{"name": tool["name"], "input_schema": tool["parameters"]} for tool in FUNCTIONS],
}
# A grammar leaves room for reasoning before a call and for white space after it, and this model would get lost there.
DIRECT = {"extra_body": GREEDY | {"thinking_budget_tokens": 0, "logit_bias": {"<|im_end|>": 100}}}
BUDGET = 4
THINKING = {"chat_template_kwargs": {"enable_thinking": True}, "thinking_budget_tokens": BUDGET}


def named(name):
    return {"type": "function", "function": {"name": name}}


def test_a_round_trip_in_chat_completions(oai_agent):
    request = CHAT_TOOLS | DIRECT | {"messages": [QUESTION], "tool_choice": named("weather")}
    (whole,) = oai_agent.chat.completions.create(**request).choices
    with oai_agent.chat.completions.stream(**request) as stream:
        (streamed,) = stream.get_final_completion().choices
    (call,), (streamed_call,) = whole.message.tool_calls, streamed.message.tool_calls
    assert whole.finish_reason == streamed.finish_reason == "tool_calls"
    assert whole.message.content is streamed.message.content is None
    assert call.function.name == streamed_call.function.name == "weather" and call.id != streamed_call.id
    assert json.loads(call.function.arguments) == streamed_call.function.parsed_arguments in ARGUMENTS

    messages = [QUESTION, streamed.message, {"role": "tool", "tool_call_id": streamed_call.id, "content": RESULT}]
    (answer,) = oai_agent.chat.completions.create(
        **CHAT_TOOLS | REPORT | {"messages": messages}, tool_choice="none"
    ).choices
    assert NUMBER in answer.message.content and answer.message.tool_calls is None


def test_a_round_trip_in_responses(oai_agent):
    request = RESPONSE_TOOLS | DIRECT | {"input": [QUESTION], "tool_choice": {"type": "function", "name": "weather"}}
    (call,) = oai_agent.responses.create(**request).output
    with oai_agent.responses.stream(**request) as stream:
        deltas = [event.delta for event in stream if event.type == "response.function_call_arguments.delta"]
        (streamed,) = stream.get_final_response().output
    assert (call.type, call.name, call.status) == ("function_call", "weather", "completed")
    assert "".join(deltas) == streamed.arguments == call.arguments and streamed.parsed_arguments in ARGUMENTS

    items = [QUESTION, call, {"type": "function_call_output", "call_id": call.call_id, "output": RESULT}]
    answer = oai_agent.responses.create(**RESPONSE_TOOLS | REPORT | {"input": items}, tool_choice="none")
    assert NUMBER in answer.output_text


def test_a_round_trip_in_messages(ant_agent):
    request = MESSAGE_TOOLS | DIRECT | {"messages": [QUESTION], "tool_choice": {"type": "tool", "name": "weather"}}
    whole = ant_agent.messages.create(**request)
    with ant_agent.messages.stream(**request) as stream:
        streamed = stream.get_final_message()
    (call,), (streamed_call,) = whole.content, streamed.content
    assert whole.stop_reason == streamed.stop_reason == "tool_use"
    assert call.name == streamed_call.name == "weather" and call.input == streamed_call.input in ARGUMENTS

    result = {"type": "tool_result", "tool_use_id": call.id, "content": [{"type": "text", "text": RESULT}]}
    messages = [QUESTION, {"role": "assistant", "content": whole.content}, user([result])]
    answer = ant_agent.messages.create(**MESSAGE_TOOLS | REPORT | {"messages": messages}, tool_choice={"type": "none"})
    assert NUMBER in answer.content[0].text


def test_any_tool_can_be_required(oai_agent, ant_agent):
    single = DIRECT | {"tool_choice": "required", "parallel_tool_calls": False}
    (call,) = oai_agent.chat.completions.create(**CHAT_TOOLS | single).choices[0].message.tool_calls
    (item,) = oai_agent.responses.create(**RESPONSE_TOOLS | single).output
    choice = {"type": "any", "disable_parallel_tool_use": True}
    (block,) = ant_agent.messages.create(**MESSAGE_TOOLS | DIRECT, tool_choice=choice).content
    assert {call.function.name, item.name, block.name} <= {"weather", "clock"}


def test_a_tool_that_is_not_needed_leaves_the_reply_free(oai_agent):
    (choice,) = oai_agent.chat.completions.create(**CHAT_TOOLS | {"max_tokens": 12}).choices
    assert "Paris" in choice.message.content and choice.message.tool_calls is None


def test_a_tool_without_parameters_gets_an_empty_object(oai_agent):
    request = CHAT_TOOLS | DIRECT | {"tools": [named("clock")], "tool_choice": named("clock")}
    (call,) = oai_agent.chat.completions.create(**request).choices[0].message.tool_calls
    assert json.loads(call.function.arguments) == {}


def test_a_call_that_is_cut_off_says_so_and_is_still_json(oai_agent):
    request = CHAT_TOOLS | DIRECT | {"tool_choice": named("weather")}
    chunks = oai_agent.chat.completions.create(**request, stream=True, logprobs=True)
    tokens = 0
    for chunk in chunks:
        (choice,) = chunk.choices
        tokens += len(choice.logprobs.content) if choice.logprobs else 0
        if any("city" in call.function.arguments for call in choice.delta.tool_calls or []):
            break
    chunks.close()
    (choice,) = oai_agent.chat.completions.create(**request | {"max_tokens": tokens}).choices
    assert choice.finish_reason == "length"
    assert isinstance(json.loads(choice.message.tool_calls[0].function.arguments), dict)


@pytest.fixture(scope="module")
def thought(agent_server):
    """What the model writes in the budget's tokens, without any parser."""
    prompt = f"<|im_start|>user\n{RESPONSE['input']}<|im_end|>\n<|im_start|>assistant\n<think>\n"
    with openai_client(agent_server) as oai:
        return oai.completions.create(model="smol", prompt=prompt, max_tokens=BUDGET, **GREEDY).choices[0].text.strip()


def test_reasoning_in_chat_completions(oai_agent, thought):
    request = CHAT | {"extra_body": THINKING | {"regex": "Paris|Rome"}}
    whole = oai_agent.chat.completions.create(**request)
    with oai_agent.chat.completions.stream(**request) as stream:
        streamed = stream.get_final_completion()
    for reply in (whole, streamed):
        message = reply.choices[0].message
        assert (message.reasoning_content, message.content) == (thought, "Paris")
    assert whole.usage.completion_tokens_details.reasoning_tokens == BUDGET
    assert not hasattr(
        oai_agent.chat.completions.create(**CHAT | {"max_tokens": 2}).choices[0].message, "reasoning_content"
    )


def test_reasoning_in_responses(oai_agent, thought):
    request = RESPONSE | {"extra_body": THINKING | {"regex": "Paris|Rome"}}
    with oai_agent.responses.stream(**request) as stream:
        deltas = [event.delta for event in stream if event.type == "response.reasoning_text.delta"]
        streamed = stream.get_final_response()
    for response in (streamed, oai_agent.responses.create(**request)):
        assert [item.type for item in response.output] == ["reasoning", "message"]
        assert (response.output[0].content[0].text, response.output_text) == (thought, "Paris")
        assert response.usage.output_tokens_details.reasoning_tokens == BUDGET
    assert "".join(deltas) == thought


def test_reasoning_in_messages(ant_agent, thought):
    request = MESSAGE | {
        "thinking": {"type": "enabled", "budget_tokens": BUDGET},
        "extra_body": GREEDY | {"regex": "Paris|Rome"},
    }
    with ant_agent.messages.stream(**request) as stream:
        streamed = stream.get_final_message()
    for message in (streamed, ant_agent.messages.create(**request)):
        thinking, text = message.content
        assert (thinking.thinking, text.text) == (thought, "Paris")


def test_reasoning_comes_before_a_call_and_goes_back_with_it(ant_agent):
    request = MESSAGE_TOOLS | DIRECT | {"messages": [QUESTION], "tool_choice": {"type": "tool", "name": "weather"}}
    with ant_agent.messages.stream(**request, thinking={"type": "enabled", "budget_tokens": BUDGET}) as stream:
        thinking, call = stream.get_final_message().content
    assert thinking.thinking and call.input in ARGUMENTS

    def count(*blocks):
        result = user([{"type": "tool_result", "tool_use_id": call.id, "content": RESULT}])
        messages = [QUESTION, {"role": "assistant", "content": blocks}, result]
        return ant_agent.messages.count_tokens(model="smol", messages=messages, tools=request["tools"]).input_tokens

    assert count(thinking, call) > count(call) + BUDGET
