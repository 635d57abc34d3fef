"""The chat page as a user drives it, and a record of what it must never do."""

import re
from typing import Any

from playwright.sync_api import BrowserContext, ConsoleMessage, Locator, Request, expect


class ChatPage:
    def __init__(self, context: BrowserContext, url: str) -> None:
        self.url = url
        self.problems: list[str] = []
        # Chromium logs every refused request as an error. A test lists the statuses that it provokes.
        self.expected_statuses: set[int] = set()
        self.page = context.new_page()
        self.page.on("console", self.check_console)
        self.page.on("request", self.check_request)
        self.page.on("pageerror", lambda error: self.problems.append(f"exception: {error}"))
        self.prompt = self.page.get_by_role("textbox", name="Message", exact=True)
        self.questions = self.page.get_by_role("article", name="You").locator(".content")
        self.replies = self.page.get_by_role("article", name="Assistant")
        self.reply = self.replies.last
        self.content = self.reply.locator(".content")
        self.titles = self.page.locator("#conversations .title")

    def check_console(self, message: ConsoleMessage) -> None:
        refused = re.match(r"Failed to load resource: the server responded with a status of (\d+)", message.text)
        if message.type in ("error", "warning") and not (refused and int(refused[1]) in self.expected_statuses):
            self.problems.append(f"console: {message.text}")

    def check_request(self, request: Request) -> None:
        if not request.url.startswith(self.url):
            self.problems.append(f"outside request: {request.url}")

    def load(self) -> "ChatPage":
        self.page.goto(self.url)
        return self

    def button(self, name: str) -> Locator:
        return self.page.get_by_role("button", name=name, exact=True)

    def field(self, label: str) -> Locator:
        return self.page.get_by_role("dialog").get_by_label(label)

    def send(self, text: str) -> None:
        self.prompt.fill(text)
        self.button("Send").click()

    def ask(self, text: str) -> None:
        self.send(text)
        self.wait_for_end()

    def wait_for_end(self) -> None:
        expect(self.button("Regenerate")).to_be_visible()

    def configure(self, values: dict[str, str]) -> None:
        self.button("Settings").click()
        for label, value in values.items():
            self.field(label).fill(value)
        self.button("Save").click()

    def scroller(self, expression: str) -> Any:
        return self.page.get_by_role("region", name="Messages").evaluate(f"view => {expression}")
