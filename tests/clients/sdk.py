"""The official clients, and a request of each API that ends soon and is the same each time."""

import anthropic
import openai
from oracle import QUESTION
from pydantic import BaseModel
from served import REPLY_SECONDS

KEY = "the-key"
GREEDY = {"temperature": 0}
CHAT = {"model": "smol", "messages": [{"role": "user", "content": QUESTION}], "max_tokens": 40, **GREEDY}
RESPONSE = {"model": "smol", "input": QUESTION, "max_output_tokens": 40, **GREEDY}
# Anthropic's package has no parameter for the temperature.
MESSAGE = {"model": "smol", "messages": CHAT["messages"], "max_tokens": 40, "extra_body": GREEDY}


class Capital(BaseModel):
    city: str
    is_in_europe: bool


def options(key, strict):
    return {"api_key": key, "max_retries": 0, "timeout": REPLY_SECONDS, "_strict_response_validation": strict}


def openai_client(server, key=KEY, strict=True, root="/v1"):
    return openai.OpenAI(base_url=server.url + root, **options(key, strict))


def anthropic_client(server, key=KEY):
    return anthropic.Anthropic(base_url=server.url, **options(key, strict=True))


def user(content):
    return {"role": "user", "content": content}
