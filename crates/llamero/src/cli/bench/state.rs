//! `llamero bench state`: the time to save one sequence, and to restore it into a cleared session.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use llamero::tensor::PAGE_TOKENS;
use llamero::{Chunk, Logits, Sequence, Session, State};
use serde_json::{Value, json};

use super::formats::{Format, csv, markdown};
use crate::cli::console;
use crate::cli::failure::{Failure, Result};
use crate::cli::flags::{self, positive};
use crate::cli::units::mebibytes;

/// The most pages between two of a fragmented sequence.
const WIDEST_GAP: usize = 2;

const EXAMPLES: &str = "\
Examples:
  llamero bench state -m model.gguf -d 2048 -o json
  llamero bench state --synthetic 1b:q4_0 --fragmented";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Tokens in the sequence
    #[arg(short = 'd', long, value_name = "N", default_value_t = 2048, value_parser = positive)]
    n_depth: usize,
    /// Scatter its pages among those of another sequence, as serving does
    #[arg(long)]
    fragmented: bool,
    /// Timed runs of each test; the fastest counts
    #[arg(short, long, value_name = "N", default_value_t = 5, value_parser = positive)]
    repetitions: usize,
    /// The format of the results
    #[arg(short, long, value_name = "FORMAT", default_value = "md")]
    output: Format,
    #[command(flatten)]
    source: flags::AnySource,
    #[command(flatten)]
    engine: flags::Engine,
}

#[derive(Clone, Copy)]
enum Medium {
    Memory,
    File,
    Snapshot,
}

/// Each medium, its name, and the prefix of its fields.
const MEDIA: [(Medium, &str, &str); 3] = [
    (Medium::Memory, "memory", ""),
    (Medium::File, "file", "file_"),
    (Medium::Snapshot, "snapshot", "snapshot_"),
];

pub fn execute(args: &Args) -> Result<()> {
    let (sequences, tokens) = match args.fragmented {
        true => (2, args.n_depth.saturating_add(PAGE_TOKENS).saturating_mul(1 + WIDEST_GAP)),
        false => (1, args.n_depth),
    };
    let context = args.engine.context().unwrap_or(tokens.saturating_add(1));
    if context <= tokens {
        return Err(Failure::new(format_args!("a depth of {} needs a context above {tokens}", args.n_depth)));
    }
    let options = args.engine.session_options().context(context).max_sequences(sequences).checkpoints(1);
    let model = args.engine.load_any(&args.source.locate()?, options.clone())?;
    let session = Session::with_options(&model, &options)?;
    let folder = tempfile::tempdir().map_err(|error| Failure::at(&std::env::temp_dir(), error))?;
    let mut subject = Subject::new(session, args, folder.path().join("state"))?;

    let (mut times, mut table) = (Vec::new(), String::new());
    for (batched, transfers, infix) in [(true, "batched", ""), (false, "per region", "per_region_")] {
        subject.session.batch_state_transfers(batched);
        for (medium, name, prefix) in MEDIA {
            let [save, restore] =
                subject.measure(medium, args.repetitions)?.map(|time| time.as_secs_f64() * 1e3);
            let cells = [
                ("medium", 8, name.to_owned()),
                ("transfers", 10, transfers.to_owned()),
                ("size", 11, format!("{:.2} MiB", mebibytes(subject.bytes))),
                ("save ms", 10, format!("{save:.2}")),
                ("restore ms", 10, format!("{restore:.2}")),
            ];
            table += &markdown(&cells, times.is_empty());
            times.push((format!("{prefix}{infix}save_ms"), save));
            times.push((format!("{prefix}{infix}restore_ms"), restore));
        }
    }

    let (key_type, value_type) = args.engine.cache_types();
    let mut fields = vec![
        ("n_depth", json!(args.n_depth)),
        ("fragmented", json!(args.fragmented)),
        ("type_k", json!(key_type.name())),
        ("type_v", json!(value_type.name())),
        ("bytes", json!(subject.bytes)),
    ];
    fields.extend(times.iter().map(|(name, time)| (name.as_str(), json!(time))));
    console::print(match args.output {
        Format::Md => table,
        Format::Csv => csv(&fields, true),
        Format::Json | Format::Jsonl => format!("{}\n", Value::from_iter(fields)),
    })
}

/// A session with one sequence of random tokens.
struct Subject {
    session: Session,
    sequence: Sequence,
    path: PathBuf,
    /// What [`Subject::probe`] gave before any save.
    logits: Vec<f32>,
    bytes: u64,
}

impl Subject {
    fn new(mut session: Session, args: &Args, path: PathBuf) -> Result<Self> {
        let (sequence, vocabulary) = (session.add_sequence()?, session.model().vocabulary_size());
        let mut random = fastrand::Rng::with_seed(0);
        let tokens = Vec::from_iter((0..args.n_depth).map(|_| random.usize(..vocabulary) as u32));
        let neighbour = args.fragmented.then(|| session.add_sequence()).transpose()?;
        for part in tokens.chunks(if args.fragmented { PAGE_TOKENS } else { args.n_depth }) {
            session.evaluate(&[Chunk::new(sequence, part, Logits::None)], |_, _| {})?;
            if let Some(neighbour) = neighbour {
                // Even gaps would make one strided region.
                let gap = vec![0; PAGE_TOKENS * random.usize(1..=WIDEST_GAP)];
                session.evaluate(&[Chunk::new(neighbour, &gap, Logits::None)], |_, _| {})?;
            }
        }
        let mut subject = Self { session, sequence, path, logits: Vec::new(), bytes: 0 };
        subject.logits = subject.probe()?;
        Ok(subject)
    }

    /// The best times to save and to restore.
    fn measure(&mut self, medium: Medium, repetitions: usize) -> Result<[Duration; 2]> {
        let (mut state, mut save, mut restore) = (State::new(), Duration::MAX, Duration::MAX);
        for _ in 0..repetitions {
            let start = Instant::now();
            match medium {
                Medium::Memory => self.session.save(&[self.sequence], &mut state)?,
                Medium::File => self.session.save_file(&[self.sequence], &self.path)?,
                Medium::Snapshot => self.session.snapshot(&[self.sequence], &mut state)?,
            }
            save = save.min(start.elapsed());
        }
        for _ in 0..repetitions {
            self.session.rewind(self.sequence, 0)?;
            // Other state goes where the sequence was, so that a restore that copied nothing would not pass.
            self.probe()?;
            let start = Instant::now();
            if let Medium::File = medium {
                state = State::open(&self.path)?;
            }
            self.session.restore(self.sequence, &state)?;
            restore = restore.min(start.elapsed());
        }
        if self.probe()? != self.logits {
            return Err(Failure::new("the restored sequence gives other logits than the saved one"));
        }
        self.bytes = state.size_bytes();
        Ok([save, restore])
    }

    /// The logits after one more token, which is then taken back.
    fn probe(&mut self) -> Result<Vec<f32>> {
        let (len, mut logits) = (self.session.tokens(self.sequence)?.len(), Vec::new());
        self.session.checkpoint(self.sequence)?;
        self.session
            .evaluate(&[Chunk::new(self.sequence, &[0], Logits::Last)], |_, row| logits = row.to_vec())?;
        self.session.rewind(self.sequence, len)?;
        Ok(logits)
    }
}
