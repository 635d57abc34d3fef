"""The chat page in headless Chromium, against a scripted server.

Every test also fails on a console error, an exception or a request that leaves the page's own address.
"""

import re
from collections.abc import Callable
from threading import Event

import pytest
from chat_page import ChatPage
from mock_server import MockServer, Refusal, delta, ending, event
from playwright.sync_api import expect

NewChat = Callable[..., ChatPage]

PHONE = {"viewport": {"width": 320, "height": 640}, "is_mobile": True, "has_touch": True}


def turns(mock: MockServer) -> list[tuple[str, str]]:
    return [(message["role"], message["content"]) for message in mock.requests[-1]["messages"]]


# Replies


def test_a_reply_shows_as_it_streams_and_ends_with_its_speed(chat: ChatPage, mock: MockServer) -> None:
    gate = Event()
    mock.script(delta(content="Paris is"), gate, b": still here\n\n", delta(content=" the capital."), ending())
    chat.send("Capital?")
    expect(chat.content).to_have_text("Paris is")
    expect(chat.reply).to_have_attribute("aria-busy", "true")
    expect(chat.prompt).to_have_value("")
    gate.set()
    expect(chat.content).to_have_text("Paris is the capital.")
    expect(chat.reply.locator(".statistics")).to_have_text("41.3 tokens/s · 7 tokens · prompt 42 (30 cached)")
    expect(chat.page.locator("#announcer")).to_have_text("Paris is the capital.")
    assert mock.requests == [{"messages": [{"role": "user", "content": "Capital?"}], "stream": True}]


def test_events_may_be_split_within_a_character_and_end_in_crlf(chat: ChatPage, mock: MockServer) -> None:
    gate = Event()
    data = delta(content=" 日本語").replace(b"\n", b"\r\n")
    cut = data.index("本".encode()) + 1
    mock.script(delta(content="In") + data[:cut], gate, data[cut:], ending())
    chat.send("Hi")
    expect(chat.content).to_have_text("In")
    gate.set()
    expect(chat.content).to_have_text("In 日本語")


def test_stop_hangs_up_and_keeps_the_text(chat: ChatPage, mock: MockServer) -> None:
    mock.script(delta(content="Once upon"), Event())
    chat.send("Story")
    expect(chat.content).to_have_text("Once upon")
    chat.button("Stop").click()
    assert mock.hung_up.wait(5)
    expect(chat.reply.locator(".note")).to_have_text("Stopped.")
    expect(chat.reply.locator(".error")).to_be_empty()
    expect(chat.prompt).to_be_focused()
    mock.say("a time")
    chat.ask("Go on")
    assert turns(mock) == [("user", "Story"), ("assistant", "Once upon"), ("user", "Go on")]


def test_regenerate_replaces_the_last_reply(chat: ChatPage, mock: MockServer) -> None:
    for text in ("One", "Two", "Deux"):
        mock.say(text)
    chat.ask("1")
    chat.ask("2")
    chat.button("Regenerate").click()
    expect(chat.replies.locator(".content")).to_have_text(["One", "Deux"])
    assert turns(mock) == [("user", "1"), ("assistant", "One"), ("user", "2")]


def test_the_last_message_can_be_edited_and_resent(chat: ChatPage, mock: MockServer) -> None:
    for text in ("One", "Two", "Three"):
        mock.say(text)
    chat.ask("1")
    chat.ask("2")
    editor = chat.page.get_by_label("Edited message")
    chat.button("Edit").click()
    editor.fill("never sent")
    editor.press("Escape")
    expect(chat.button("Edit")).to_be_focused()
    chat.button("Edit").click()
    expect(editor).to_have_value("2")
    editor.fill("3")
    editor.press("Enter")
    expect(chat.replies.locator(".content")).to_have_text(["One", "Three"])
    expect(chat.questions).to_have_text(["1", "3"])
    assert turns(mock) == [("user", "1"), ("assistant", "One"), ("user", "3")]


def test_reasoning_is_collapsible_and_is_not_sent_back(chat: ChatPage, mock: MockServer) -> None:
    gate = Event()
    mock.script(delta(reasoning_content="Add"), gate, delta(reasoning_content=" them."), delta(content="4"), ending())
    chat.send("2+2")
    reasoning = chat.reply.locator(".reasoning")
    expect(reasoning).to_have_text("Add")
    expect(reasoning).to_be_hidden()
    chat.reply.locator("summary").click()
    gate.set()
    chat.wait_for_end()
    expect(reasoning).to_be_visible()
    expect(reasoning).to_have_text("Add them.")
    mock.say("Yes")
    chat.ask("Sure?")
    assert mock.requests[-1]["messages"][1] == {"role": "assistant", "content": "4"}
    expect(chat.reply.locator("summary")).to_be_hidden()


def test_a_reply_cut_by_length_says_so(chat: ChatPage, mock: MockServer) -> None:
    mock.script(delta(content="It was a dark and"), ending("length"))
    chat.ask("Story")
    expect(chat.reply).to_contain_text("cut off")


def test_the_view_follows_a_reply_until_the_user_scrolls_up(chat: ChatPage, mock: MockServer) -> None:
    first, second = Event(), Event()
    parts = [delta(content="line\n\n" * 60 + f"end {number}\n\n") for number in range(3)]
    mock.script(parts[0], first, parts[1], second, parts[2], ending())
    chat.send("Long")
    expect(chat.content.get_by_text("end 0")).to_be_in_viewport()
    chat.scroller("view.scrollTop = 300")
    first.set()
    expect(chat.content).to_contain_text("end 1")
    assert chat.scroller("view.scrollTop") == 300
    chat.button("Jump to latest").click()
    second.set()
    expect(chat.content.get_by_text("end 2")).to_be_in_viewport()


def test_the_end_of_a_reply_keeps_the_scroll_position_and_selection(chat: ChatPage, mock: MockServer) -> None:
    gate = Event()
    mock.script(delta(content="chosen\n\n" + "line\n\n" * 60), gate, delta(content="end"), ending())
    chat.send("Long")
    chat.content.get_by_text("chosen").evaluate("node => getSelection().selectAllChildren(node)")
    chat.scroller("view.scrollTop = 200")
    gate.set()
    chat.wait_for_end()
    assert chat.scroller("view.scrollTop") == 200
    assert chat.page.evaluate("getSelection().toString().trim()") == "chosen"


# Failures


def test_a_refusal_is_shown_as_text_and_roles_still_alternate(chat: ChatPage, mock: MockServer) -> None:
    chat.expected_statuses = {400}
    mock.replies.append(Refusal(400, "<b>Too long</b>"))
    chat.ask("First")
    expect(chat.reply.locator(".error")).to_have_text("<b>Too long</b>")
    mock.say("Fine")
    chat.ask("Second")
    assert turns(mock) == [("user", "First\n\nSecond")]


@pytest.mark.parametrize(
    ("last", "message"),
    [
        (event({"error": {"message": "The device was lost", "type": "server_error", "code": 500}}), "device was lost"),
        (b"data: {broken\n\n", "not a chat reply"),
        (b'data: {"choi', "connection was lost"),
    ],
    ids=["error", "garbage", "cut"],
)
def test_a_failure_in_mid_stream_keeps_the_text(chat: ChatPage, mock: MockServer, last: bytes, message: str) -> None:
    mock.script(delta(content="So far"), last)
    chat.ask("Hi")
    expect(chat.content).to_have_text("So far")
    expect(chat.reply.locator(".error")).to_contain_text(message)


def test_an_api_key_is_asked_for_and_sent(new_chat: NewChat, mock: MockServer) -> None:
    mock.key = "sesame"
    chat = new_chat(mock.url)
    chat.expected_statuses = {401}
    chat.load()
    notice = chat.page.locator("#server-notice")
    expect(notice).to_contain_text("needs an API key")
    chat.send("Hi")
    expect(chat.field("API key")).to_be_focused()
    chat.field("API key").fill("barley")
    chat.button("Save").click()
    expect(notice).to_contain_text("refused the API key")
    chat.configure({"API key": "sesame"})
    expect(notice).to_be_empty()
    mock.say("Welcome")
    chat.button("Regenerate").click()
    expect(chat.content).to_have_text("Welcome")


def test_a_loading_model_is_waited_for(new_chat: NewChat, mock: MockServer) -> None:
    mock.loading = True
    chat = new_chat(mock.url)
    chat.expected_statuses = {503}
    chat.load()
    expect(chat.page.locator("#server-notice")).to_contain_text("model is loading")
    mock.say("Ready")
    chat.send("Hi")
    expect(chat.reply).to_contain_text("model is loading")
    chat.button("Stop").click()
    chat.button("Regenerate").click()
    expect(chat.reply).to_contain_text("model is loading")
    mock.loading = False
    expect(chat.content).to_have_text("Ready")
    expect(chat.reply).not_to_contain_text("loading")
    expect(chat.page.get_by_role("heading", name="tiny-model")).to_be_visible()
    expect(chat.page.locator("#server-notice")).to_be_empty()
    assert len(mock.requests) == 1


# Markdown. The expected HTML follows the CommonMark and GFM specifications, with a paragraph in every list item.

MARKDOWN = {
    "# One\n### Three ###\n#tag": "<h1>One</h1><h3>Three</h3><p>#tag</p>",
    "a\nb\n\nc\r\n\r\n* * *": "<p>a\nb</p><p>c</p><hr>",
    "*a* **b** ***c*** _d_ ~~e~~": "<p><em>a</em> <strong>b</strong> <em><strong>c</strong></em> <em>d</em> "
    "<del>e</del></p>",
    "**a *b* c** *d**e**f*": "<p><strong>a <em>b</em> c</strong> <em>d<strong>e</strong>f</em></p>",
    "snake_case_name, 2 * 3 * 4, \\*a\\*, **open": "<p>snake_case_name, 2 * 3 * 4, *a*, **open</p>",
    "`*a* <b>` `` ` `` `open": "<p><code>*a* &lt;b&gt;</code> <code>`</code> `open</p>",
    "- a\n  - b\n    1. c\n- d": "<ul><li><p>a</p><ul><li><p>b</p><ol><li><p>c</p></li></ol></li></ul></li>"
    "<li><p>d</p></li></ul>",
    "3. a\n\n   b\n\n4. c\nd\n\ne": '<ol start="3"><li><p>a</p><p>b</p></li><li><p>c\nd</p></li></ol><p>e</p>',
    "1. a\n   ```\n   if x:\n\n       y\n   ```": "<ol><li><p>a</p><pre><code>if x:\n\n    y</code></pre></li></ol>",
    "````md\n```\n\t*a*\n```\n````\nb": "<pre><code>```\n\t*a*\n```</code></pre><p>b</p>",
    "> a\n> > b\n>\n> - c": "<blockquote><p>a</p><blockquote><p>b</p></blockquote><ul><li><p>c</p></li></ul>"
    "</blockquote>",
    "| a | b |\n|---|--:|\n| *c* | d \\| e |": '<table><thead><tr><th>a</th><th class="right">b</th></tr></thead>'
    '<tbody><tr><td><em>c</em></td><td class="right">d | e</td></tr></tbody></table>',
    '[*a*](https://x.test/b_(c) "t") [1]': '<p><a href="https://x.test/b_(c)"><em>a</em></a> [1]</p>',
    "(http://x.test/a_b). <mailto:a@x.test>": '<p>(<a href="http://x.test/a_b">http://x.test/a_b</a>). '
    '<a href="mailto:a@x.test">mailto:a@x.test</a></p>',
}

# Renders a text whole, and again a character at a time, less the wrappers and attributes that are the page's own.
RENDER = """async (text) => {
    const { renderMarkdown } = await import("./markdown.js");
    const { patch } = await import("./dom.js");
    const [whole, streamed] = [document.createElement("div"), document.createElement("div")];
    whole.append(renderMarkdown(text));
    for (let end = 0; end <= text.length; end++) patch(streamed, renderMarkdown(text.slice(0, end)));
    return [whole, streamed].map((root) => {
        for (const node of root.querySelectorAll(".code, .table")) node.replaceWith(node.lastChild);
        for (const node of root.querySelectorAll("*")) {
            for (const name of ["title", "target", "rel"]) node.removeAttribute(name);
        }
        return root.innerHTML;
    });
}"""


def test_markdown_is_the_same_whole_and_streamed(chat: ChatPage) -> None:
    rendered = {text: chat.page.evaluate(RENDER, text) for text in MARKDOWN}
    assert rendered == {text: [html, html] for text, html in MARKDOWN.items()}


@pytest.mark.parametrize("clipboard_api", [True, False])
def test_code_can_be_copied_before_its_fence_closes(new_chat: NewChat, mock: MockServer, clipboard_api: bool) -> None:
    chat = new_chat(mock.url, permissions=["clipboard-read", "clipboard-write"]).load()
    chat.page.evaluate("window.realClipboard = navigator.clipboard")
    if not clipboard_api:
        chat.page.evaluate("delete Navigator.prototype.clipboard")
    gate = Event()
    mock.script(delta(content="```python\nif a < b:"), gate, delta(content=f"\n    {clipboard_api}"), Event())
    chat.send("Code")
    chat.button("Copy code").focus()
    gate.set()
    expect(chat.content.locator("pre")).to_contain_text(str(clipboard_api))
    chat.page.keyboard.press("Enter")
    expect(chat.page.locator("#announcer")).to_have_text("Copied")
    assert chat.page.evaluate("realClipboard.readText()") == f"if a < b:\n    {clipboard_api}"


def test_hostile_output_stays_text_and_fetches_nothing(chat: ChatPage, mock: MockServer) -> None:
    markup = '<script>window.hit = 1</script><img src=x onerror="window.hit = 1"><iframe src=x></iframe><style>*{}'
    schemes = ["javascript:hit=1", "JaVaScRiPt:hit=1", "\x01javascript:hit=1", "data:text/html,a", "//x.test", "props"]
    blocks = [markup, f"# {markup}", f"`{markup}`", f"```{markup}\n{markup}\n```", f"|{markup}|\n|-|"]
    blocks += [f"[bad]({address}) ![bad]({address}) <{address}>" for address in schemes]
    blocks += [f"![picture]({mock.url}tracker.png)", '[quote](https://x.test/"onclick="hit=1)']
    text = "\n\n".join(blocks)
    requested: list[str] = []
    chat.page.on("request", lambda request: requested.append(request.url))
    mock.script(delta(reasoning_content=text), delta(content=text), ending())
    chat.ask(markup)
    for _ in ("as streamed", "as stored"):
        expect(chat.questions).to_have_text([markup])
        expect(chat.content.locator("p").first).to_have_text(markup)
        expect(chat.page.locator(":is(#messages, #conversations) :is(script, img, iframe, style)")).to_have_count(0)
        expect(chat.page.locator("[onclick], [onerror]")).to_have_count(0)
        links = chat.content.locator("a").evaluate_all("links => links.map(a => [a.text, a.href, a.rel])")
        assert links == [
            ["picture", f"{mock.url}tracker.png", "noopener noreferrer"],
            ["quote", "https://x.test/%22onclick=%22hit=1", "noopener noreferrer"],
        ]
        assert chat.page.evaluate("window.hit") is None
        chat.page.reload()
    assert not [url for url in requested if "tracker" in url]


def test_a_hostile_model_name_stays_text(chat: ChatPage, mock: MockServer) -> None:
    name = '"></option></select><img src=x onerror="window.hit = 1">'
    mock.models[name] = 0.25
    chat.page.reload()
    chat.page.get_by_role("combobox", name="Model").select_option(label=name)
    expect(chat.page.locator("#model-name")).to_have_text(name)
    expect(chat.page.locator("[onerror]")).to_have_count(0)


def test_hostile_markdown_takes_linear_time(chat: ChatPage) -> None:
    """Sixteen times the text takes 16 times as long if linear and 256 times if quadratic. The bound lies between."""
    units = ["*a ", "*a_ ", "**a*", "[", "[a](", '[a](b "', "](", "`a``", "<http://", "http://[", "\\", "|", "> "]
    units += ["- ", "1. ", " ", "#", "~", "`", "-", "a|b\n", "-|-\n", "- a\n", "\n", "> - a\n", "[a](b)", "`1` "]
    shapes = [["", unit, "", "x"] for unit in units]
    shapes += [["", "*a ", "b* ", ""], ["", "[", "](http://x.test)", ""], ["", "|a", "|-", ""], ["- a", "\n", " ", "b"]]
    shapes += [["http://a", ".", "", ""], ["# a", " ", "#", "x"], ["[a](b", " ", "", ""], ["a|\n-|\n", "c|\n", "", ""]]
    measure = """async ([head, first, second, tail]) => {
        const { renderMarkdown } = await import("./markdown.js");
        return [5000, 80000].map((size) => {
            const count = size / (first + second).length;
            const text = head + first.repeat(count) + second.repeat(count) + tail;
            return Math.min(...[0, 1].map(() => {
                const start = performance.now();
                renderMarkdown(text);
                return performance.now() - start;
            }));
        });
    }"""
    times = [(shape, chat.page.evaluate(measure, shape)) for shape in shapes]
    # The 100 ms are for the clock's resolution and for a busy machine.
    assert [(shape, small, large) for shape, (small, large) in times if large > 64 * small + 100] == []


def test_deep_nesting_is_shown(chat: ChatPage, mock: MockServer) -> None:
    mock.say("> - " * 5000 + "*a " * 5000 + "core" + " b*" * 5000)
    chat.ask("Nest")
    expect(chat.content).to_contain_text("core")


# Settings


def test_defaults_are_placeholders_and_only_set_values_are_sent(chat: ChatPage, mock: MockServer) -> None:
    chat.button("Settings").click()
    placeholders = {"Temperature": "0.8", "Top-k": "40", "Min-p": "0.05", "Max tokens": "default", "Seed": "default"}
    for label, placeholder in placeholders.items():
        expect(chat.field(label)).to_have_attribute("placeholder", placeholder)
    expect(chat.page.get_by_role("dialog")).to_contain_text("4096 tokens")
    chat.field("Top-k").fill("7")
    chat.button("Cancel").click()
    chat.configure({"System prompt": "Be brief.", "Temperature": "0", "Max tokens": "64"})
    chat.page.reload()
    mock.say("OK")
    chat.ask("Hi")
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}]
    assert mock.requests[-1] == {"messages": messages, "stream": True, "temperature": 0, "max_tokens": 64}
    chat.button("Settings").click()
    chat.button("Reset sampling").click()
    chat.button("Save").click()
    mock.say("Again")
    chat.button("Regenerate").click()
    expect(chat.content).to_have_text("Again")
    assert mock.requests[-1] == {"messages": messages, "stream": True}


def test_a_value_out_of_range_is_not_saved(chat: ChatPage) -> None:
    chat.configure({"Top-p": "1.5"})
    expect(chat.field("Top-p")).to_be_focused()
    chat.button("Cancel").click()
    chat.button("Settings").click()
    expect(chat.field("Top-p")).to_have_value("")


def test_several_models_bring_a_picker(chat: ChatPage, mock: MockServer) -> None:
    picker = chat.page.get_by_role("combobox", name="Model")
    expect(chat.page.get_by_role("heading", name="tiny-model")).to_be_visible()
    expect(picker).to_be_hidden()
    mock.models["org/big & slow"] = 0.25
    chat.page.reload()
    picker.select_option("org/big & slow")
    expect(chat.page.locator("[name=temperature]")).to_have_attribute("placeholder", "0.25")
    chat.page.reload()
    expect(picker).to_have_value("org/big & slow")
    mock.say("OK")
    chat.ask("Hi")
    assert mock.requests[-1]["model"] == "org/big & slow"


def test_dark_mode_follows_the_system_until_toggled(chat: ChatPage) -> None:
    def expect_dark(dark: bool) -> None:
        expect(chat.button("Dark mode")).to_have_attribute("aria-pressed", str(dark).lower())
        colour = chat.page.evaluate("getComputedStyle(document.body).backgroundColor")
        channels = [int(channel) for channel in re.findall(r"\d+", colour)]
        assert max(channels) < 64 if dark else min(channels) > 192

    expect_dark(False)
    chat.page.emulate_media(color_scheme="dark")
    expect_dark(True)
    chat.button("Dark mode").click()
    chat.page.reload()
    expect_dark(False)
    chat.button("Dark mode").click()
    expect_dark(True)
    chat.page.emulate_media(color_scheme="light")
    expect_dark(False)


# History


def test_conversations_are_kept_switched_and_deleted(chat: ChatPage, mock: MockServer) -> None:
    mock.say("Red")
    chat.ask("Apples")
    chat.button("New chat").click()
    mock.say("Yellow")
    chat.ask("Bananas")
    assert turns(mock) == [("user", "Bananas")]
    chat.button("Apples").click()
    chat.page.reload()
    expect(chat.titles).to_have_text(["Bananas", "Apples"])
    expect(chat.replies.locator(".content")).to_have_text(["Red"])
    expect(chat.reply).to_contain_text("41.3 tokens/s")
    chat.page.once("dialog", lambda dialog: dialog.dismiss())
    chat.button("Delete Bananas").click()
    chat.page.once("dialog", lambda dialog: dialog.accept())
    chat.button("Delete Apples").click()
    expect(chat.replies).to_have_count(0)
    chat.page.reload()
    expect(chat.titles).to_have_text(["Bananas"])


def test_leaving_in_mid_reply_keeps_the_text_and_deleting_does_not(chat: ChatPage, mock: MockServer) -> None:
    def begin(text: str) -> None:
        mock.script(delta(content=text), Event())
        chat.send("Hi")
        expect(chat.content).to_have_text(text)

    begin("Before the reload")
    chat.page.reload()
    begin("Before the switch")
    chat.button("New chat").click()
    expect(chat.replies).to_have_count(0)
    chat.button("Hi").click()
    expect(chat.replies.locator(".content")).to_have_text(["Before the reload", "Before the switch"])
    begin("Before the deletion")
    chat.page.once("dialog", lambda dialog: dialog.accept())
    chat.button("Delete Hi").click()
    expect(chat.button("Send")).to_be_visible()
    chat.page.reload()
    expect(chat.titles).to_have_count(0)


def test_two_tabs_share_their_history(chat: ChatPage, mock: MockServer) -> None:
    other = ChatPage(chat.page.context, mock.url).load()
    for tab, text in ((chat, "Left"), (other, "Right")):
        mock.say("OK")
        tab.ask(text)
    expect(chat.titles).to_have_text(["Right", "Left"])
    other.button("Left").click()
    mock.say("OK")
    other.ask("More")
    expect(chat.questions).to_have_text(["Left", "More"])
    assert other.problems == []


FILL_STORAGE = """for (let size = 1 << 22, key = 0; size > 0; ) {
    try { localStorage.setItem(key++, "x".repeat(size)); } catch { size >>= 1; }
}"""
BLOCK_STORAGE = (
    "Object.defineProperty(window, 'localStorage', { get() { throw new DOMException('', 'SecurityError') } })"
)


@pytest.mark.parametrize("script", [FILL_STORAGE, BLOCK_STORAGE], ids=["full", "blocked"])
def test_the_page_works_without_storage_and_says_so(new_chat: NewChat, mock: MockServer, script: str) -> None:
    chat = new_chat(mock.url)
    chat.page.add_init_script(script)
    chat.load().configure({"System prompt": "Be brief."})
    mock.say("Hello")
    chat.ask("Hi")
    assert turns(mock) == [("system", "Be brief."), ("user", "Hi")]
    expect(chat.page.locator("#storage-notice")).to_contain_text("full or blocked")
    chat.button("New chat").click()
    chat.button("Hi").click()
    expect(chat.content).to_have_text("Hello")


def test_the_storage_of_the_first_release_is_read(chat: ChatPage, mock: MockServer) -> None:
    stored = {
        "chat.1-2": '{"id":"1-2","updated":1700000000000,"messages":[{"role":"user","content":"Hi"},'
        '{"role":"assistant","content":"Hello","reasoning":"Greet","finish":"stop"}]}',
        "current": '"1-2"',
        "settings": '{"system":"Be brief","temperature":"0.5","top_k":"","key":""}',
        "model": '"other"',
        "dark": "true",
    }
    chat.page.evaluate("items => { for (const key in items) localStorage[`llamero.${key}`] = items[key] }", stored)
    mock.models["other"] = 0.25
    chat.page.reload()
    expect(chat.content).to_have_text("Hello")
    expect(chat.page.locator("html")).to_have_attribute("data-theme", "dark")
    expect(chat.page.get_by_role("combobox", name="Model")).to_have_value("other")
    mock.say("OK")
    chat.ask("More")
    expect(chat.content).to_have_text("OK")
    assert turns(mock) == [("system", "Be brief"), ("user", "Hi"), ("assistant", "Hello"), ("user", "More")]
    assert mock.requests[-1]["temperature"] == 0.5


def test_damaged_storage_loses_only_what_is_damaged(chat: ChatPage, mock: MockServer) -> None:
    mock.say("Hello")
    chat.ask("Hi")
    damaged = {"chat.a": "{", "chat.b": '{"messages": [null]}', "chat.c": '{"messages": []}', "settings": "7"}
    chat.page.evaluate("items => { for (const key in items) localStorage[`llamero.${key}`] = items[key] }", damaged)
    chat.page.reload()
    expect(chat.titles).to_have_text(["Hi"])
    expect(chat.content).to_have_text("Hello")


# Keyboard, phones and proxies


def test_enter_sends_unless_shifted_blank_composing_or_busy(chat: ChatPage, mock: MockServer) -> None:
    keyboard = chat.page.keyboard
    expect(chat.prompt).to_be_focused()
    keyboard.press("Enter")
    keyboard.type("a")
    keyboard.press("Shift+Enter")
    keyboard.type("b")
    chat.prompt.dispatch_event("keydown", {"key": "Enter", "isComposing": True})
    chat.prompt.dispatch_event("keydown", {"key": "Enter", "keyCode": 229})
    expect(chat.prompt).to_have_value("a\nb")
    mock.script(delta(content="Busy"), Event())
    keyboard.press("Enter")
    expect(chat.content).to_have_text("Busy")
    keyboard.type("c")
    keyboard.press("Enter")
    expect(chat.prompt).to_have_value("c")
    keyboard.press("Tab")
    expect(chat.button("Stop")).to_be_focused()
    assert [request["messages"] for request in mock.requests] == [[{"role": "user", "content": "a\nb"}]]


def test_every_control_has_a_name(chat: ChatPage, mock: MockServer) -> None:
    mock.say("```\ncode\n```")
    chat.ask("Hi")
    chat.button("Edit").click()
    chat.button("Settings").click()
    controls = re.findall(r"- '?(button|textbox|spinbutton)(.*)", chat.page.locator("body").aria_snapshot())
    assert {role for role, _ in controls} == {"button", "textbox", "spinbutton"}
    assert [control for control in controls if not re.match(r' "\w', control[1])] == []


def test_nothing_overflows_a_phone(new_chat: NewChat, mock: MockServer) -> None:
    word = "w" * 200
    mock.models = {word: 1, "other": 1}
    chat = new_chat(mock.url, **PHONE).load()
    table = "|column" * 12 + "\n" + "|-" * 12
    mock.say(f"{word} `{word}` https://x.test/{word}\n\n```{word}\n{word}\n```\n\n{table}\n\n{'- ' * 30}deep")
    chat.ask(word)
    chat.button("Settings").click()
    for selector in ("html", "header", "#scroller", "footer", "dialog"):
        assert chat.page.locator(selector).evaluate("node => node.scrollWidth") <= 320, selector
    assert chat.page.locator("dialog").evaluate("node => node.scrollWidth - node.clientWidth") == 0
    expect(chat.button("Save")).to_be_in_viewport(ratio=1)
    chat.button("Cancel").click()
    expect(chat.button("Send")).to_be_in_viewport(ratio=1)


def test_a_phone_has_a_drawer_and_its_enter_breaks_the_line(new_chat: NewChat, mock: MockServer) -> None:
    chat = new_chat(mock.url, **PHONE).load()
    mock.say("Hello")
    chat.ask("Hi")
    chat.prompt.press_sequentially("a\nb")
    expect(chat.prompt).to_have_value("a\nb")
    expect(chat.button("New chat")).to_be_hidden()
    chat.button("Conversations").tap()
    chat.page.touchscreen.tap(310, 300)
    expect(chat.button("New chat")).to_be_hidden()
    chat.button("Conversations").tap()
    chat.button("New chat").tap()
    expect(chat.replies).to_have_count(0)
    chat.button("Conversations").tap()
    chat.button("Hi").tap()
    expect(chat.button("New chat")).to_be_hidden()
    expect(chat.content).to_have_text("Hello")


def test_the_page_works_under_a_prefix(new_chat: NewChat, mock: MockServer) -> None:
    mock.prefix = "/tools/llm/"
    chat = new_chat(mock.url).load()
    mock.say("Hello")
    chat.ask("Hi")
    expect(chat.content).to_have_text("Hello")
    expect(chat.page.get_by_role("heading", name="tiny-model")).to_be_visible()
