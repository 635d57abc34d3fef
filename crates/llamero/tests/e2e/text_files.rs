//! Each file that a flag names, in the forms in which editors and shells save text.

use crate::tiny::{TEMPLATE, Tiny};

/// `text`, whose lines end in LF, as it may be saved.
fn saved(text: &str) -> [Vec<u8>; 6] {
    let windows = format!("\u{feff}{}\r\n", text.replace('\n', "\r\n"));
    [
        text.into(),
        format!("{text}\n").into(),
        windows["\u{feff}".len()..].into(),
        windows.clone().into(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.encode_utf16().flat_map(u16::to_be_bytes).collect(),
    ]
}

#[test]
fn a_prompt_a_system_message_or_a_template_gives_the_same_tokens() {
    let tiny = Tiny::scripted().with("tokenizer.chat_template", TEMPLATE);
    for (flags, text, prompt) in [
        ("-no-cnv -f", "é\nk", "é\nk"),
        ("-p k -sysf", "é\nk", "<system:é\nk<user:k>"),
        ("-p k --chat-template-file", "é\n{{ messages[0].content }}", "é\nk"),
    ] {
        for bytes in saved(text) {
            tiny.write("café", &bytes);
            let done = tiny.ok(&format!("run -n 1 {flags} café"));
            assert_eq!(done.prompt_tokens(), 1 + prompt.len(), "{flags} {}", bytes.escape_ascii());
        }
    }
}

#[test]
fn a_schema_or_a_grammar_gives_the_same_reply() {
    let tiny = Tiny::random();
    for (flag, text, reply) in [
        ("-jf", "{\n  \"const\": \"café\"\n}", "\"café\""),
        ("--grammar-file", "# à la carte\nroot ::= drink \"!\"\ndrink ::= \"café\" # noir", "café!"),
    ] {
        for bytes in saved(text) {
            tiny.write("form", &bytes);
            let done = tiny.ok(&format!("run -p k -s 1 {flag} form"));
            assert_eq!(done.stdout.trim(), reply, "{flag} {}", bytes.escape_ascii());
        }
    }
}

#[test]
fn each_line_is_one_text_to_embed() {
    let tiny = Tiny::random();
    let expected = tiny.ok(r"embed --pooling mean -p é\nk").stdout;
    assert_eq!(expected.lines().count(), 2);
    for bytes in saved("é\nk") {
        tiny.write("texts", &bytes);
        assert_eq!(tiny.ok("embed --pooling mean -f texts").stdout, expected, "{}", bytes.escape_ascii());
    }
}
