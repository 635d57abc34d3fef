//! `llamero logits`: a row of logits for each token of a list, as a NumPy file.

use std::io::Write;
use std::path::{Path, PathBuf};

use llamero::{Chunk, Logits, Session};

use crate::cli::failure::{Failure, Result};
use crate::cli::flags::{self, Located};
use crate::cli::{input, interrupt, output};

const EXAMPLES: &str = "\
Examples:
  llamero logits -m model.gguf --ids ids.txt -o logits.npy";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A file of token ids, separated by white space or commas, such as tokenize --ids prints
    #[arg(long, value_name = "PATH")]
    ids: PathBuf,
    /// The .npy file to write: f32, with a row for each token
    #[arg(short, long, value_name = "PATH")]
    output: PathBuf,
    #[command(flatten)]
    source: flags::AnySource,
    #[command(flatten)]
    engine: flags::Engine,
}

pub fn execute(args: &Args) -> Result<()> {
    let ids = read_ids(&args.ids)?;
    let context = args.engine.context().unwrap_or(ids.len());
    if ids.len() > context {
        let problem = format!("there are {} tokens, but the context holds only {context}", ids.len());
        return Err(Failure::at(&args.ids, problem));
    }
    let options = args.engine.session_options().context(context);
    let model = args.source.locate()?;
    if is_input(&args.output, &args.ids, &model) {
        return Err(Failure::at(&args.output, "the output would replace the ids or a model's file"));
    }
    let model = args.engine.load_any(&model, options.clone())?;
    let mut session = Session::with_options(&model, &options)?;
    let sequence = session.add_sequence()?;

    let signals = interrupt::hold();
    let unwritable = |cause| Failure::at(&args.output, cause);
    let mut draft = output::create_beside(&args.output).map_err(unwritable)?;
    let file = draft.as_file_mut();
    file.write_all(&npy_header(ids.len(), model.vocabulary_size())).map_err(unwritable)?;
    for batch in ids.chunks(session.batch_size()) {
        let mut written = Ok(());
        session.evaluate(&[Chunk::new(sequence, batch, Logits::All)], |_, row| {
            if written.is_ok() {
                written = file.write_all(&Vec::from_iter(row.iter().flat_map(|logit| logit.to_le_bytes())));
            }
        })?;
        written.map_err(unwritable)?;
        signals.check()?;
    }
    file.sync_all().map_err(unwritable)?;
    draft.persist(&args.output).map(drop).map_err(|refusal| unwritable(refusal.error))
}

/// Whether `output` is the ids or the model by any path, or lies with the model and may be a part of it.
fn is_input(output: &Path, ids: &Path, model: &Located<'_>) -> bool {
    const MODEL_PARTS: [&str; 5] = ["gguf", "safetensors", "json", "jinja", "model"];
    let same = |a: &Path, b: &Path| a.canonicalize().is_ok_and(|a| b.canonicalize().is_ok_and(|b| a == b));
    let folder = |path: &Path| if path.is_dir() { path.to_owned() } else { path.with_file_name(".") };
    let may_be_part =
        output.is_file() && MODEL_PARTS.iter().any(|part| output.extension() == Some(part.as_ref()));
    let is_model = |path: &Path| same(output, path) || (may_be_part && same(&folder(output), &folder(path)));
    same(output, ids) || matches!(model, Located::Path(path) if is_model(path))
}

fn read_ids(path: &Path) -> Result<Vec<u32>> {
    let parse = |word: &str| {
        word.parse().map_err(|_| Failure::at(path, format_args!("'{word:.40}' is not a token id")))
    };
    let text = input::read_file(path)?;
    let list = text.trim().strip_prefix('[').and_then(|list| list.strip_suffix(']')).unwrap_or(&text);
    let words = list.split(|c: char| c.is_whitespace() || c == ',').filter(|word| !word.is_empty());
    let ids = words.map(parse).collect::<Result<Vec<_>>>()?;
    if ids.is_empty() { Err(Failure::at(path, "the file holds no token ids")) } else { Ok(ids) }
}

/// Version 1.0 of the format: a magic string, a length, and a Python literal padded to a multiple of 64 bytes.
fn npy_header(rows: usize, columns: usize) -> Vec<u8> {
    const LITERAL_LEN: u16 = 118;
    let literal = format!("{{'descr': '<f4', 'fortran_order': False, 'shape': ({rows}, {columns}), }}");
    let padded = format!("{literal:width$}\n", width = usize::from(LITERAL_LEN) - 1);
    [b"\x93NUMPY\x01\x00", &LITERAL_LEN.to_le_bytes()[..], padded.as_bytes()].concat()
}
