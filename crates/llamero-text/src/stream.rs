//! Turning a reply into text while it is being generated.

use crate::Tokenizer;

/// Decodes tokens one at a time into valid UTF-8.
///
/// Everything it returns, joined, equals [`Tokenizer::decode`] of the same tokens.
#[derive(Clone, Debug, Default)]
pub struct StreamDecoder {
    /// The first bytes of a character whose end is in a later token.
    pending: Vec<u8>,
}

impl StreamDecoder {
    /// A decoder at the start of a reply.
    pub fn new() -> Self {
        Self::default()
    }

    /// Returns the characters that `id` completes. Control tokens add nothing.
    pub fn push(&mut self, tokenizer: &Tokenizer, id: u32) -> String {
        self.push_bytes(tokenizer.visible_piece(id))
    }

    /// Returns the characters that `bytes` complete. What can never be UTF-8 becomes U+FFFD.
    pub fn push_bytes(&mut self, bytes: &[u8]) -> String {
        self.pending.extend_from_slice(bytes);
        let tail = self.pending.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
        let may_continue = str::from_utf8(tail).is_err_and(|error| error.error_len().is_none());
        self.take(self.pending.len() - if may_continue { tail.len() } else { 0 })
    }

    /// Ends the reply. A character that was cut short becomes U+FFFD.
    pub fn flush(&mut self) -> String {
        self.take(self.pending.len())
    }

    pub(crate) fn is_mid_character(&self) -> bool {
        !self.pending.is_empty()
    }

    fn take(&mut self, len: usize) -> String {
        String::from_utf8_lossy(self.pending.drain(..len).as_slice()).into_owned()
    }
}

/// Ends a reply at the first stop string, holding back text that may be the start of one.
///
/// The first is the one that is completed first, and the longest of those, so the result does not
/// depend on how the reply is cut into pieces.
#[derive(Clone, Debug, Default)]
pub struct StopMatcher {
    stops: Vec<String>,
    held: String,
    matched: Option<usize>,
}

impl StopMatcher {
    /// Watches for `stops`. Empty strings are ignored.
    pub fn new(stops: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let stops = stops.into_iter().map(Into::into).filter(|stop| !stop.is_empty()).collect();
        Self { stops, held: String::new(), matched: None }
    }

    /// Takes the next piece and returns the text that is now known to precede any stop string.
    pub fn push(&mut self, piece: &str) -> String {
        if self.matched.is_some() {
            return String::new();
        }
        self.held.push_str(piece);
        let found = self.stops.iter().enumerate().filter_map(|(index, stop)| {
            self.held.find(stop.as_str()).map(|start| (start + stop.len(), start, index))
        });
        if let Some((_, start, index)) = found.min() {
            self.matched = Some(index);
            self.held.truncate(start);
            return self.flush();
        }
        let undecided = (self.held.char_indices().map(|(at, _)| at))
            .find(|&at| self.stops.iter().any(|stop| stop.starts_with(&self.held[at..])))
            .unwrap_or(self.held.len());
        self.held.drain(..undecided).collect()
    }

    /// The stop string that ended the reply, once one has.
    pub fn stopped(&self) -> Option<&str> {
        self.stops.get(self.matched?).map(String::as_str)
    }

    /// Ends the reply and returns the text that was held back.
    pub fn flush(&mut self) -> String {
        std::mem::take(&mut self.held)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_bytes_stream_to_their_lossy_decoding() {
        let alphabet = b"a\xC3\xA9\xE2\x82\xAC\xF0\x9F\xA6\x99\xED\xA0\xFF";
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let bytes: Vec<u8> = (0..rng.usize(..12)).map(|_| *rng.choice(alphabet).unwrap()).collect();
            let mut decoder = StreamDecoder::new();
            let text: String = bytes.chunks(rng.usize(1..4)).map(|part| decoder.push_bytes(part)).collect();
            assert_eq!(text + &decoder.flush(), String::from_utf8_lossy(&bytes));
        }
    }

    #[test]
    fn stops_across_and_inside_pieces_and_releases_near_matches() {
        let cases: [(&[&str], &[&str], Option<&str>); 4] = [
            (&["Hi Na", "me", ": Bob", "!"], &["Hi ", "", "", "", ""], Some("Name:")),
            (&["a Name: b"], &["a ", ""], Some("Name:")),
            (&["Na", "me", "!"], &["", "", "Name!", ""], None),
            (&["my Name"], &["my ", "Name"], None),
        ];
        for (pieces, expected, stop) in cases {
            let mut matcher = StopMatcher::new(["", "Name:"]);
            let mut sent: Vec<String> = pieces.iter().map(|piece| matcher.push(piece)).collect();
            sent.push(matcher.flush());
            assert_eq!(sent, expected);
            assert_eq!(matcher.stopped(), stop);
        }
    }

    #[test]
    fn streamed_pieces_join_to_the_unstreamed_reply() {
        let mut rng = fastrand::Rng::with_seed(2);
        let mut word = |len| -> String {
            (0..rng.usize(1..=len)).map(|_| rng.choice(['a', 'b', 'é']).unwrap()).collect()
        };
        for _ in 0..5000 {
            let stops = [word(6), word(4)];
            let pieces = [word(3), word(3), word(3), word(3)];
            let whole = pieces.concat();
            let expected = (whole.char_indices().map(|(at, c)| &whole[..at + c.len_utf8()]))
                .find_map(|seen| stops.iter().filter_map(|stop| seen.strip_suffix(stop.as_str())).min())
                .unwrap_or(&whole);

            let mut matcher = StopMatcher::new(&stops);
            let sent: String = pieces.iter().map(|piece| matcher.push(piece)).collect();
            assert_eq!(sent + &matcher.flush(), expected, "{stops:?} in {pieces:?}");
        }
    }
}
