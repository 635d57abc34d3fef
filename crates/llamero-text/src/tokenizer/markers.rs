//! Tokens whose role is known by their spelling. Files often name only one end of a turn, or fail to
//! mark such tokens as control tokens.

/// They end a reply.
const ENDS: &[&str] = &[
    "<|im_end|>",
    "<|eot_id|>",
    "<|eom_id|>",
    "<|end|>",
    "<|return|>",
    "<|call|>",
    "<|calls|>",
    "<|flush|>",
    "<|endoftext|>",
    "<|end_of_text|>",
    "<end_of_turn>",
    "<end_of_utterance>",
    "<turn|>",
    "<|tool_response>",
    "<eos>",
    "<EOT>",
    "_<EOT>",
    "[EOT]",
    "[EOS]",
    "[e~[",
    "<｜end▁of▁sentence｜>",
    // A code model has finished a file when it writes padding or starts another.
    "<|fim_pad|>",
    "<fim-pad>",
    "<fim_pad>",
    "<PAD>",
    "[PAD]",
    "<|fim_repo|>",
    "<fim-repo>",
    "<|repo_name|>",
    "<reponame>",
    "<REPO>",
    "<|file_sep|>",
];

/// They open the text before a gap, the text after it, and the gap.
const INFILL: &[[&str; 3]] = &[
    ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"],
    ["<fim-prefix>", "<fim-suffix>", "<fim-middle>"],
    ["<fim_prefix>", "<fim_suffix>", "<fim_middle>"],
    ["<｜fim▁begin｜>", "<｜fim▁hole｜>", "<｜fim▁end｜>"],
    ["<PRE>", "<SUF>", "<MID>"],
    ["▁<PRE>", "▁<SUF>", "▁<MID>"],
    ["<|code_prefix|>", "<|code_suffix|>", "<|code_middle|>"],
    ["<|prefix|>", "<|suffix|>", "<|middle|>"],
];

/// In gpt-oss's Harmony format they part a reply's reasoning from its answer, so a reader needs them.
const HARMONY: &[&str] = &["<|start|>", "<|channel|>", "<|constrain|>", "<|message|>"];

/// Where a vocabulary has both of a pair, those end a turn, and `<|end|>` only closes one message of it.
const OUTER_ENDS: &[[&str; 2]] = &[["<|return|>", "<|call|>"], ["<|flush|>", "<|calls|>"]];

/// The well-known tokens of one vocabulary. All are control tokens.
pub(super) struct Markers {
    /// They end a reply.
    pub ends: Vec<u32>,
    /// They are part of a reply's text.
    pub shown: Vec<u32>,
    infill: Vec<u32>,
}

impl Markers {
    pub fn new(find: impl Fn(&str) -> Option<u32>, is_control: impl Fn(u32) -> bool) -> Self {
        let all = |spellings: &[&str]| spellings.iter().copied().filter_map(&find).collect::<Vec<_>>();
        let (mut ends, mut shown) = (all(ENDS), all(HARMONY));
        // Where `<s>` is ordinary text, `</s>` is an HTML tag.
        if find("<s>").is_some_and(is_control) {
            ends.extend(find("</s>"));
        }
        if let Some(end) = find("<|end|>")
            && OUTER_ENDS.iter().any(|pair| all(pair).len() == 2)
        {
            ends.retain(|&id| id != end);
            shown.push(end);
        }
        Self { ends, shown, infill: all(INFILL.as_flattened()) }
    }

    pub fn iter(&self) -> impl Iterator<Item = u32> {
        self.ends.iter().chain(&self.shown).chain(&self.infill).copied()
    }
}
