"""Fixtures for the chat page. They need the packages in requirements.txt, and Chromium on PATH or in CHROMIUM."""

import os
import shutil
import threading
from collections.abc import Callable, Iterator
from typing import Any

import pytest
from chat_page import ChatPage
from mock_server import MockServer
from playwright.sync_api import Browser, sync_playwright


@pytest.fixture(scope="module")
def browser() -> Iterator[Browser]:
    path = shutil.which(os.environ.get("CHROMIUM", "chromium"))
    if not path:
        pytest.fail("Chromium was not found: install it, or set CHROMIUM to its path")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])
        yield browser
        browser.close()


@pytest.fixture
def mock(browser: Browser) -> Iterator[MockServer]:
    with MockServer() as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        # Pages go first, or a request in flight would fail and be logged as an error.
        for context in browser.contexts:
            context.close()
        server.shutdown()


@pytest.fixture
def new_chat(browser: Browser) -> Iterator[Callable[..., ChatPage]]:
    """Makes pages in fresh profiles. A console error or a request to anywhere else fails the test."""
    chats: list[ChatPage] = []

    def make(url: str, **options: Any) -> ChatPage:
        context = browser.new_context(**options)
        context.set_default_timeout(15_000)
        chats.append(ChatPage(context, url))
        return chats[-1]

    yield make
    for chat in chats:
        chat.page.context.close()
    assert [problem for chat in chats for problem in chat.problems] == []


@pytest.fixture
def chat(new_chat: Callable[..., ChatPage], mock: MockServer) -> ChatPage:
    return new_chat(mock.url).load()
