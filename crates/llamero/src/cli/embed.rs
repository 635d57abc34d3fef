//! `llamero embed`: an embedding for each line of a text.

use llamero::{EncodeOptions, Pooling, Session, Tokenizer};
use llamero_engine::normalized;

use crate::cli::failure::{Failure, Result};
use crate::cli::{console, flags, input};

/// The most texts in one pass. Each takes a slot in every recurrent layer.
const SEQUENCES: usize = 32;
/// Texts are computed this many at a time, and then printed.
const TEXTS_PER_PRINT: usize = 8 * SEQUENCES;

const EXAMPLES: &str = r#"Examples:
  llamero embed -m model.gguf -p "A first text\nA second text"
  llamero embed -m model.gguf -f texts.txt --pooling last --embd-output-format json"#;

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// How a text's tokens become one embedding [default: the model's own]
    #[arg(long, value_name = "KIND")]
    pooling: Option<flags::PoolingName>,
    /// -1 leaves embeddings as they are, 0 scales the largest value to 32760, and P > 0 makes the P-norm 1
    #[arg(long, value_name = "P", default_value_t = 2, value_parser = clap::value_parser!(i32).range(-1..))]
    embd_normalize: i32,
    /// What to print
    #[arg(long, value_name = "FORMAT", default_value = "raw")]
    embd_output_format: Format,
    /// What separates texts, in place of line ends
    #[arg(long, value_name = "TEXT", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    embd_separator: Option<String>,
    #[command(flatten)]
    source: flags::Source,
    #[command(flatten)]
    input: input::Prompt,
    #[command(flatten)]
    engine: flags::Engine,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    /// A line of numbers for each embedding
    Raw,
    /// A JSON array of arrays
    Array,
    /// JSON in the form of OpenAI's API
    Json,
}

pub fn execute(args: &Args) -> Result<()> {
    let (text, path) = (args.input.text()?, args.source.locate()?);
    let texts = args.encode(&Tokenizer::open(&path)?, &input::tidy(&text))?;

    // Unless it is set, the context is no larger than the texts can use.
    let mut lengths = Vec::from_iter(texts.iter().map(Vec::len));
    lengths.sort_unstable_by(|a, b| b.cmp(a));
    let together = lengths.iter().take(SEQUENCES).sum::<usize>().min(flags::BATCH_SIZE);
    let context = args.engine.context().unwrap_or(together.max(lengths[0]));
    let options = args
        .engine
        .session_options()
        .context(context)
        .max_sequences(texts.len().min(SEQUENCES))
        .checkpoints(0);
    let model = args.engine.load_for(&path, options.clone())?;
    let mut session = Session::with_options(&model, &options)?;
    let longest = session.longest_sequence();
    if let Some(index) = texts.iter().position(|text| text.len() > longest) {
        let (number, len) = (index + 1, texts[index].len());
        return Err(Failure::new(format_args!(
            "text {number} has {len} tokens, but the context holds only {longest}"
        )));
    }
    if texts.len() > 1 && lengths[0] > model.trained_context() {
        let (len, trained) = (lengths[0], model.trained_context());
        tracing::warn!("a text of {len} tokens is longer than the {trained} that the model knows");
    }
    let pooling = args.pooling.map_or(model.pooling(), Pooling::from);
    if args.pooling.is_none() && pooling == Pooling::None {
        tracing::warn!(
            "the model names no pooling, so each token gets an embedding; --pooling gives one for each text"
        );
    }

    let (format, mut count) = (args.embd_output_format, 0);
    for group in texts.chunks(TEXTS_PER_PRINT) {
        let mut printed = Ok(());
        session.embed(group, pooling, |_, embedding| {
            if printed.is_ok() {
                printed = console::print(format.item(count, &normalized(embedding, args.embd_normalize)));
                count += 1;
            }
        })?;
        printed?;
    }
    console::print(format.closing())
}

impl Args {
    /// The tokens of each text. There is at least one.
    fn encode(&self, tokenizer: &Tokenizer, text: &str) -> Result<Vec<Vec<u32>>> {
        if text.is_empty() {
            return Err(Failure::new("the text is empty"));
        }
        let texts = match &self.embd_separator {
            Some(separator) => Vec::from_iter(text.split(&self.input.unescaped(separator))),
            None => text.split('\n').collect(),
        };
        let options = EncodeOptions::new().parse_special(true);
        let encode = |(text, number)| match tokenizer.encode_with(text, &options) {
            tokens if tokens.is_empty() => Err(Failure::new(format_args!("text {number} is empty"))),
            tokens => Ok(tokens),
        };
        texts.into_iter().zip(1usize..).map(encode).collect()
    }
}

impl Format {
    /// Embedding number `index`, with whatever leads up to it.
    fn item(self, index: usize, values: &[f32]) -> String {
        let numbers =
            Vec::from_iter(values.iter().map(f32::to_string)).join(if self == Self::Raw { " " } else { "," });
        let lead = |opening| if index == 0 { opening } else { ",\n" };
        match self {
            Self::Raw => numbers + "\n",
            Self::Array => format!("{}[{numbers}]", lead("[")),
            Self::Json => {
                let lead = lead("{\"object\":\"list\",\"data\":[\n");
                format!(r#"{lead}{{"object":"embedding","index":{index},"embedding":[{numbers}]}}"#)
            }
        }
    }

    fn closing(self) -> &'static str {
        match self {
            Self::Raw => "",
            Self::Array => "]\n",
            Self::Json => "\n]}\n",
        }
    }
}
