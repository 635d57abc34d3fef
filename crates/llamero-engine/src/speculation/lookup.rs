//! Guessing that a text goes on as it did when it last ended the same way.

use std::collections::HashMap;

/// The shortest ending that counts.
const KEY: usize = 2;
/// The latest places of a key that are compared, which bounds the work for a token.
const PLACES: usize = 32;

/// An index of one growing text.
#[derive(Debug, Default)]
pub struct Lookup {
    /// Where each key has ended, in order.
    ends: HashMap<[u32; KEY], Vec<usize>>,
    indexed: usize,
}

impl Lookup {
    /// Up to `most` guesses at what follows `tokens`, which must start with those of the last call.
    ///
    /// A long match is likely to go on, so there are as many guesses as matched tokens beyond the first.
    pub fn guess(&mut self, tokens: &[u32], most: usize) -> Vec<u32> {
        for end in self.indexed..tokens.len() {
            if let Some(&key) = tokens[..end].last_chunk() {
                self.ends.entry(key).or_default().push(end);
            }
        }
        self.indexed = tokens.len();
        let ends = tokens.last_chunk().and_then(|key| self.ends.get(key)).map_or(&[][..], Vec::as_slice);
        let matched = |end: usize| {
            let pairs = tokens[..end].iter().rev().zip(tokens.iter().rev());
            pairs.take(2 * most + KEY).take_while(|(a, b)| a == b).count()
        };
        let best = ends[ends.len().saturating_sub(PLACES)..].iter().map(|&end| (matched(end), end)).max();
        // What repeats at a short distance is taken to go on repeating.
        best.map_or(Vec::new(), |(len, end)| {
            tokens[end..].iter().cycle().take(most.min(len - 1)).copied().collect()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_match_wins_and_then_the_latest() {
        for (text, most, expected) in [
            ("abcd", 9, ""),
            ("abXYZ.ab", 9, "X"),
            ("abX.abY.ab", 9, "Y."),
            ("abcdXYZW.cdQ.abcd", 9, "XYZ"),
            ("abcdXYZW.cdQ.abcd", 2, "XY"),
            ("-ababab", 9, "aba"),
            ("-ababab", 0, ""),
        ] {
            let (tokens, mut lookup) = (Vec::from_iter(text.bytes().map(u32::from)), Lookup::default());
            lookup.guess(&tokens[..3], most);
            assert_eq!(
                lookup.guess(&tokens, most),
                Vec::from_iter(expected.bytes().map(u32::from)),
                "{text}"
            );
        }
    }
}
