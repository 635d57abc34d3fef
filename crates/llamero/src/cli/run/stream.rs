//! A reply on its way to standard output.

use llamero::Reply;

use crate::cli::console;
use crate::cli::failure::Result;

/// Prints the reply as it comes, closes its last line, and returns it.
pub fn print(reply: &mut Reply<'_>) -> Result<String> {
    let mut text = String::new();
    let streamed = reply.try_for_each(|piece| {
        let piece = piece?;
        text += &piece;
        console::print(piece)
    });
    let is_mid_line = !text.is_empty() && !text.ends_with('\n');
    streamed.and(if is_mid_line { console::print('\n') } else { Ok(()) }).map(|()| text)
}
