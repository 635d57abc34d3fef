//! Streams a model's answer to a question. The first run downloads the model, which is 270 MB.
//!
//! ```sh
//! cargo run --release --example generate -- "Why is the sky blue?"
//! ```

use std::io::{Write, stdout};

use llamero::{Message, Model, ReplyOptions, Session};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let question = std::env::args().nth(1).unwrap_or_else(|| "What is the capital of France?".to_owned());
    let model = Model::from_hub("HuggingFaceTB/SmolLM2-135M-Instruct")?;
    let prompt = model.tokenizer().encode_chat(&[Message::user(question)])?;
    let mut session = Session::new(&model)?;
    let sequence = session.add_sequence()?;
    for piece in session.reply(sequence, &prompt, &ReplyOptions::new().max_tokens(200))? {
        write!(stdout(), "{}", piece?)?;
        stdout().flush()?;
    }
    Ok(writeln!(stdout())?)
}
