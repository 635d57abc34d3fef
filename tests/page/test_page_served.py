"""The chat page against a real server and model, whose address is the `server_url` fixture."""

import re
from collections.abc import Callable

from chat_page import ChatPage
from playwright.sync_api import expect


def test_a_message_gets_a_streamed_reply_and_a_speed(new_chat: Callable[..., ChatPage], server_url: str) -> None:
    chat = new_chat(server_url.rstrip("/") + "/").load()
    chat.configure({"Temperature": "0", "Max tokens": "24"})
    with chat.page.expect_response("**/v1/chat/completions", timeout=120_000) as response:
        chat.send("What is the capital of France?")
    assert response.value.headers["content-type"].startswith("text/event-stream")
    expect(chat.button("Regenerate")).to_be_visible(timeout=120_000)
    expect(chat.reply.locator(".error")).to_be_empty()
    expect(chat.content).to_have_text(re.compile(r"\w"))
    speed = re.match(r"([\d.]+) tokens/s", chat.reply.locator(".statistics").inner_text())
    assert speed and float(speed[1]) > 0
    expect(chat.page.locator("#server-notice")).to_be_empty()
