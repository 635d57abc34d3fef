//! The loop that every kind of BPE shares: join the best pair of neighbours until none is left.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::strings::{Duplicates, StringIndex};

/// The pairs that join, each as `left right`. Its position is its rank.
pub(super) struct MergeList(StringIndex);

impl MergeList {
    pub fn new(merges: &[String]) -> Self {
        Self(StringIndex::new(merges, Duplicates::FirstWins))
    }

    /// The list as the `rank` of [`Merger::merge`].
    pub fn ranks(&self) -> impl FnMut(&str, usize) -> Option<u32> {
        let mut merge = String::new();
        move |pair, middle| {
            merge.clear();
            merge.extend([&pair[..middle], " ", &pair[middle..]]);
            self.0.find(&merge)
        }
    }
}

/// Two neighbouring pieces that may be joined. The lowest rank goes first, then the leftmost.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Pair {
    rank: u32,
    start: usize,
    middle: usize,
    end: usize,
}

/// The piece that starts at some byte. `end` is zero if none starts there.
#[derive(Clone, Copy, Default)]
struct Piece {
    previous: usize,
    end: usize,
}

/// Working memory, kept from word to word.
#[derive(Default)]
pub(super) struct Merger {
    pieces: Vec<Piece>,
    queue: BinaryHeap<Reverse<Pair>>,
}

impl Merger {
    /// Cuts `text` into characters, joins them, and returns the pieces that remain.
    ///
    /// `rank` is given the text of two neighbours and the length of the first, and returns `None` if
    /// they do not join. It is called at most three times per character.
    pub fn merge<'a>(
        &'a mut self,
        text: &'a str,
        mut rank: impl FnMut(&str, usize) -> Option<u32>,
    ) -> impl Iterator<Item = &'a str> {
        let Self { pieces, queue } = self;
        let mut pair = |start: usize, middle: usize, end: usize| {
            rank(&text[start..end], middle - start).map(|rank| Reverse(Pair { rank, start, middle, end }))
        };

        pieces.clear();
        pieces.resize(text.len(), Piece::default());
        let mut previous = 0;
        for (start, character) in text.char_indices() {
            let end = start + character.len_utf8();
            pieces[start] = Piece { previous, end };
            if start > 0 {
                queue.extend(pair(previous, start, end));
            }
            previous = start;
        }

        while let Some(Reverse(Pair { start, middle, end, .. })) = queue.pop() {
            // One of the two has joined another neighbour since the pair was queued.
            if pieces[start].end != middle || pieces[middle].end != end {
                continue;
            }
            pieces[start].end = end;
            pieces[middle].end = 0;
            if start > 0 {
                queue.extend(pair(pieces[start].previous, start, end));
            }
            if let Some(next) = pieces.get_mut(end) {
                next.previous = start;
                queue.extend(pair(start, end, next.end));
            }
        }

        let mut at = 0;
        std::iter::from_fn(move || {
            let end = pieces.get(at)?.end;
            Some(&text[std::mem::replace(&mut at, end)..end])
        })
    }
}
