//! Tokens that are matched by their text, before the rest is tokenized.

use std::cmp::Reverse;
use std::ops::Range;

use memchr::memmem::Finder;

use super::vocabulary::TokenKind;

/// A stretch of the input.
#[derive(Clone)]
pub(super) enum Fragment {
    Token(u32),
    /// Never empty.
    Text(Range<usize>),
}

struct Special {
    id: u32,
    text: Box<str>,
    /// Matched only on request, unlike a user-defined token.
    control: bool,
    swallows_spaces: bool,
}

/// The control and user-defined tokens, longest first: where two overlap, the longer wins.
pub(super) struct SpecialTokens(Vec<Special>);

impl SpecialTokens {
    pub fn new(tokens: &[String], kinds: &[TokenKind], swallows_spaces: impl Fn(&str) -> bool) -> Self {
        let mut specials: Vec<_> = (tokens.iter().zip(kinds).zip(0..))
            .filter(|&((text, &kind), _)| {
                !text.is_empty() && (kind.is_control() || kind == TokenKind::UserDefined)
            })
            .map(|((text, kind), id)| Special {
                id,
                text: text.as_str().into(),
                control: kind.is_control(),
                swallows_spaces: swallows_spaces(text),
            })
            .collect();
        specials.sort_by_key(|special| Reverse(special.text.len()));
        Self(specials)
    }

    /// Cuts `text` at special tokens. A control token counts only if `allow_control` accepts its
    /// range.
    pub fn partition(&self, text: &str, allow_control: impl Fn(Range<usize>) -> bool) -> Vec<Fragment> {
        let mut fragments = Vec::new();
        push_text(&mut fragments, 0..text.len());
        for special in self.present_in(text) {
            let finder = Finder::new(special.text.as_bytes());
            for fragment in std::mem::take(&mut fragments) {
                let Fragment::Text(Range { mut start, end }) = fragment else {
                    fragments.push(fragment);
                    continue;
                };
                let mut from = start;
                while let Some(at) = finder.find(&text.as_bytes()[from..end]).map(|offset| from + offset) {
                    if special.control && !allow_control(at..at + special.text.len()) {
                        from = at + 1;
                        continue;
                    }
                    push_text(&mut fragments, start..at);
                    fragments.push(Fragment::Token(special.id));
                    start = at + special.text.len();
                    if special.swallows_spaces {
                        start = end
                            - text[start..end]
                                .trim_start_matches([' ', '\t', '\n', '\x0B', '\x0C', '\r'])
                                .len();
                    }
                    from = start;
                }
                push_text(&mut fragments, start..end);
            }
        }
        fragments
    }

    /// Every range in which `text` spells a control token, overlapping ones too.
    pub fn control_ranges(&self, text: &str) -> Vec<Range<usize>> {
        let mut ranges = Vec::new();
        for special in self.present_in(text).filter(|special| special.control) {
            let finder = Finder::new(special.text.as_bytes());
            let mut from = 0;
            while let Some(offset) = finder.find(&text.as_bytes()[from..]) {
                ranges.push(from + offset..from + offset + special.text.len());
                from += offset + 1;
            }
        }
        ranges
    }

    fn present_in<'a>(&'a self, text: &'a str) -> impl Iterator<Item = &'a Special> {
        // Some vocabularies have thousands of these. Their bytes rule out most without a search.
        let mut seen = [false; 256];
        text.bytes().for_each(|byte| seen[usize::from(byte)] = true);
        self.0.iter().filter(move |special| {
            special.text.bytes().all(|byte| seen[usize::from(byte)]) && text.contains(&*special.text)
        })
    }
}

fn push_text(fragments: &mut Vec<Fragment>, range: Range<usize>) {
    if !range.is_empty() {
        fragments.push(Fragment::Text(range));
    }
}
