//! How each family writes reasoning and tool calls.

use super::pattern::Part::{self, All, Either, Name, Optional, Space, Text, Word};
use super::pattern::Pattern;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Format {
    pub reasoning: &'static Reasoning,
    /// Whether the template shows that the model reasons.
    pub knows_reasoning: bool,
    pub calls: Option<&'static Calls>,
    /// A Harmony reply is a series of messages, and even the answer has a header.
    pub is_harmony: bool,
}

#[derive(Debug)]
pub(crate) struct Reasoning {
    pub open: Pattern,
    /// `open` as a prompt writes it.
    pub opening: &'static str,
    pub close: &'static str,
    /// `close` as a prompt writes it, with what leads on to the answer.
    pub closing: &'static str,
}

/// Calls are `marker open head arguments tail (separator head arguments tail)* close`.
#[derive(Debug)]
pub(crate) struct Calls {
    pub marker: Option<&'static str>,
    /// Whether the marker can be left out at the start of the answer.
    pub may_be_bare: bool,
    pub open: Pattern,
    pub head: Pattern,
    pub arguments: Syntax,
    pub tail: Pattern,
    pub separator: Option<Pattern>,
    pub close: Pattern,
    /// Whether a turn can hold more than one.
    pub is_parallel: bool,
    /// Whether the template refuses ids that are not nine letters or digits.
    pub has_short_ids: bool,
    /// What to write before, between and after earlier calls, if the template leaves them out.
    pub in_history: Option<[&'static str; 3]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Syntax {
    Json,
    /// Like JSON, with bare keys and with strings between two of [`GEMMA_QUOTE`], unescaped.
    Gemma,
    /// `<parameter=key>` and its value for each argument, then `</function>`.
    Xml,
}

pub(super) const GEMMA_QUOTE: &str = "<|\"|>";

const THINK: Reasoning = Reasoning {
    open: &[Space, Text("<think>")],
    opening: "<think>\n",
    close: "</think>",
    closing: "\n</think>\n\n",
};
const MISTRAL_THINK: Reasoning =
    Reasoning { open: &[Space, Text("[THINK]")], opening: "[THINK]", close: "[/THINK]", closing: "[/THINK]" };
const GEMMA_THOUGHT: Reasoning = Reasoning {
    open: &[Space, Text("<|channel>"), Text("thought")],
    opening: "<|channel>thought\n",
    close: "<channel|>",
    closing: "\n<channel|>",
};
const HARMONY_ANALYSIS: Reasoning = Reasoning {
    open: &[CHANNEL, Text("analysis"), MESSAGE],
    opening: "<|channel|>analysis<|message|>",
    close: HARMONY_END,
    closing: "<|end|><|start|>assistant",
};

const CHANNEL: Part = Text("<|channel|>");
const MESSAGE: Part = Text("<|message|>");
const CONTENT_TYPE: Part =
    Optional(&[Either(&[&[Text(" json")], &[Optional(&[Text(" ")]), Text("<|constrain|>"), Text("json")]])]);
pub(super) const HARMONY_END: &str = "<|end|>";
pub(super) const HARMONY_START: Pattern = &[Text("<|start|>"), Text("assistant")];
pub(super) const HARMONY_FINAL: Pattern = &[CHANNEL, Text("final"), CONTENT_TYPE, MESSAGE];
/// What the model tells the user before a call.
pub(super) const HARMONY_PREAMBLE: Pattern = &[CHANNEL, Text("commentary"), MESSAGE];

const COLON: Part = All(&[Space, Text(":"), Space]);
const COMMA: Part = All(&[Space, Text(","), Space]);
const NAME_AND_KEY: Part = All(&[
    Text("\"name\""),
    COLON,
    Text("\""),
    Name,
    Text("\""),
    COMMA,
    Either(&[&[Text("\"arguments\"")], &[Text("\"parameters\"")]]),
    Space,
    Text(":"),
]);

const PLAIN: Calls = Calls {
    marker: None,
    may_be_bare: false,
    open: &[],
    head: &[],
    arguments: Syntax::Json,
    tail: &[],
    separator: None,
    close: &[],
    is_parallel: true,
    has_short_ids: false,
    in_history: None,
};
const OBJECT: Calls =
    Calls { head: &[Space, Text("{"), Space, NAME_AND_KEY], tail: &[Space, Text("}")], ..PLAIN };
const ARRAY: Calls = Calls {
    open: &[Space, Text("[")],
    separator: Some(&[Space, Text(",")]),
    close: &[Space, Text("]")],
    ..OBJECT
};

const HERMES: Calls = Calls {
    marker: Some("<tool_call>"),
    close: &[Space, Text("</tool_call>")],
    in_history: Some(["<tool_call>\n", "\n</tool_call>\n<tool_call>\n", "\n</tool_call>"]),
    ..OBJECT
};
const LLAMA: Calls = Calls {
    marker: Some("<|python_tag|>"),
    may_be_bare: true,
    head: &[
        Space,
        Text("{"),
        Space,
        Optional(&[Text("\"type\""), COLON, Text("\"function\""), COMMA]),
        NAME_AND_KEY,
    ],
    is_parallel: false,
    ..OBJECT
};
const MISTRAL_ARRAY: Calls = Calls {
    marker: Some("[TOOL_CALLS]"),
    tail: &[Optional(&[COMMA, Text("\"id\""), COLON, Text("\""), Word, Text("\"")]), Space, Text("}")],
    has_short_ids: true,
    ..ARRAY
};
const MISTRAL_NAMED: Calls = Calls {
    marker: Some("[TOOL_CALLS]"),
    head: &[Name, Optional(&[Text("[CALL_ID]"), Word]), Text("[ARGS]")],
    has_short_ids: true,
    ..PLAIN
};
const PHI: Calls = Calls {
    marker: Some("<|tool_call|>"),
    may_be_bare: true,
    open: &[Space, Optional(&[Text("functools")]), Text("[")],
    close: &[Space, Text("]"), Optional(&[Text("<|/tool_call|>")])],
    in_history: Some(["<|tool_call|>[", ", ", "]<|/tool_call|>"]),
    ..ARRAY
};
const QWEN_XML: Calls = Calls {
    marker: Some("<tool_call>"),
    may_be_bare: true,
    head: &[Space, Text("<function="), Name, Text(">")],
    arguments: Syntax::Xml,
    close: &[Space, Text("</tool_call>")],
    ..PLAIN
};
const GEMMA: Calls = Calls {
    marker: Some("<|tool_call>"),
    head: &[Text("call:"), Name],
    arguments: Syntax::Gemma,
    close: &[Text("<tool_call|>")],
    ..PLAIN
};
const HARMONY: Calls = Calls {
    may_be_bare: true,
    head: &[
        Either(&[
            &[Text(" to=functions."), Name, CHANNEL, Text("commentary")],
            &[CHANNEL, Text("commentary"), Text(" to=functions."), Name],
        ]),
        CONTENT_TYPE,
        MESSAGE,
    ],
    is_parallel: false,
    ..PLAIN
};

/// The first row whose texts are all in a template gives its format.
const CALLS: &[(&[&str], Option<&Calls>)] = &[
    (&["<|channel|>", "<|call|>"], Some(&HARMONY)),
    (&["<|tool_call>"], Some(&GEMMA)),
    (&["[TOOL_CALLS]", "[ARGS]"], Some(&MISTRAL_NAMED)),
    (&["[TOOL_CALLS]"], Some(&MISTRAL_ARRAY)),
    (&["<tool_call>", "<function="], Some(&QWEN_XML)),
    // GLM has the tags of Hermes around something else.
    (&["<arg_key>"], None),
    (&["<tool_call>"], Some(&HERMES)),
    (&["<|start_header_id|>", "ipython"], Some(&LLAMA)),
    (&["<|tool|>", "<|/tool|>"], Some(&PHI)),
];
const REASONING: &[(&str, &Reasoning)] = &[
    ("<|channel|>", &HARMONY_ANALYSIS),
    ("<|channel>", &GEMMA_THOUGHT),
    ("[THINK]", &MISTRAL_THINK),
    ("think>", &THINK),
];

impl Format {
    pub fn of_template(source: &str) -> Self {
        let reasoning = REASONING.iter().find(|(sign, _)| source.contains(sign)).map(|row| row.1);
        let calls = CALLS.iter().find(|(signs, _)| signs.iter().all(|sign| source.contains(sign)));
        Self {
            reasoning: reasoning.unwrap_or(&THINK),
            knows_reasoning: reasoning.is_some(),
            calls: calls.and_then(|row| row.1),
            is_harmony: reasoning.is_some_and(|reasoning| reasoning.close == HARMONY_END),
        }
    }

    /// All of its fixed text.
    pub(super) fn parts(&self) -> Vec<Part> {
        let mut parts = vec![All(self.reasoning.open), Text(self.reasoning.close)];
        if self.is_harmony {
            parts.extend([HARMONY_START, HARMONY_FINAL].map(All));
        }
        if let Some(calls) = self.calls {
            parts.extend(calls.marker.map(Text));
            parts.extend([calls.open, calls.head, calls.tail, calls.close].map(All));
            parts.extend((calls.arguments == Syntax::Gemma).then_some(Text(GEMMA_QUOTE)));
        }
        parts
    }
}
