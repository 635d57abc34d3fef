//! `llamero tokenize`: the tokens of a text.

use llamero::{EncodeOptions, Tokenizer};

use crate::cli::failure::Result;
use crate::cli::{console, flags, input};

const EXAMPLES: &str = r#"Examples:
  llamero tokenize -m model.gguf -p "Hello, world"
  llamero tokenize -m model.gguf -f text.txt --ids"#;

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Print only the ids, as a JSON list
    #[arg(long)]
    ids: bool,
    /// Add no BOS or EOS, even if the vocabulary asks for them
    #[arg(long)]
    no_bos: bool,
    /// Read the names of control tokens as plain text
    #[arg(long)]
    no_parse_special: bool,
    /// Read the text from standard input, as is done without -p or -f
    #[arg(long, conflicts_with_all = ["prompt", "file"])]
    stdin: bool,
    #[command(flatten)]
    source: flags::Source,
    #[command(flatten)]
    input: input::Prompt,
}

pub fn execute(args: &Args) -> Result<()> {
    let text = args.input.text()?;
    let tokenizer = Tokenizer::open(args.source.locate()?)?;
    let options = EncodeOptions::new().add_special(!args.no_bos).parse_special(!args.no_parse_special);
    let ids = tokenizer.encode_with(&text, &options);
    if args.ids {
        return console::print(format_args!("{ids:?}\n"));
    }
    let line = |&id: &u32| format!("{id:6} -> '{}'\n", quoted(tokenizer.piece(id)));
    console::print(ids.iter().map(line).collect::<String>())
}

/// A token's bytes on one line, with escapes for what is invisible or only part of a character.
fn quoted(piece: &[u8]) -> String {
    let show = |chunk: std::str::Utf8Chunk<'_>| {
        format!("{}{}", chunk.valid().escape_debug(), chunk.invalid().escape_ascii())
    };
    piece.utf8_chunks().map(show).collect()
}
