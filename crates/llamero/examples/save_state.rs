//! Reads a prompt once, then continues it from memory, from the device, from a file and from a fork.
//!
//! With no argument, the first run downloads a model of 270 MB.
//!
//! ```sh
//! cargo run --release --example save_state -- [MODEL]
//! ```

use std::error::Error;
use std::io::{Write, stdout};

use llamero::{Chunk, Logits, Model, ReplyOptions, Sampling, Sequence, Session, SessionOptions, State};

fn main() -> Result<(), Box<dyn Error>> {
    let model = match std::env::args_os().nth(1) {
        Some(path) => Model::open(path)?,
        None => Model::from_hub("HuggingFaceTB/SmolLM2-135M-Instruct")?,
    };
    let prompt = model.tokenizer().encode("The three largest planets of the solar system are");
    let options = SessionOptions::new().context(256).max_sequences(2);
    let mut session = Session::with_options(&model, &options)?;
    let sequence = session.add_sequence()?;
    session.evaluate(&[Chunk::new(sequence, &prompt, Logits::None)], |_, _| {})?;

    let (mut in_memory, mut on_device) = (State::new(), State::new());
    let path = std::env::temp_dir().join(format!("llamero-example-{}.state", std::process::id()));
    session.save(&[sequence], &mut in_memory)?;
    session.snapshot(&[sequence], &mut on_device)?;
    session.save_file(&[sequence], &path)?;

    let fork = session.fork(sequence)?;
    continue_prompt("fork", &mut session, fork, &prompt)?;
    for (name, state) in [("memory", in_memory), ("device", on_device), ("file", State::open(&path)?)] {
        let mut session = Session::with_options(&model, &options)?;
        let sequence = session.add_sequence()?;
        session.restore(sequence, &state)?;
        continue_prompt(name, &mut session, sequence, &prompt)?;
    }
    Ok(std::fs::remove_file(path)?)
}

/// A reply computes only what the sequence lacks of the prompt, and the last token for its logits.
fn continue_prompt(
    name: &str,
    session: &mut Session,
    sequence: Sequence,
    prompt: &[u32],
) -> Result<(), Box<dyn Error>> {
    let options = ReplyOptions::new().sampling(Sampling::greedy()).max_tokens(12);
    let mut reply = session.reply(sequence, prompt, &options)?;
    let text = reply.by_ref().collect::<Result<String, _>>()?;
    let reused = reply.stats().reused_tokens;
    Ok(writeln!(stdout(), "{name:>6}: reused {reused} of {} tokens, then {text:?}", prompt.len())?)
}
