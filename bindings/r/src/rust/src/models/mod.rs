//! Language models. Each has one session, which its jobs take in turn.

pub mod jobs;
mod load;
mod reply;

use std::sync::{Arc, Mutex};

use llamero::{EncodeOptions, ErrorKind, Pooling, Sequence, Session, normalize_embedding};

use crate::bridge::{Arg, Args, Handle, Object, Value};
use crate::{Result, unknown};
use jobs::Link;

/// An embedding job looks for a cancellation after each run of about this many tokens.
const EMBEDDED_AT_ONCE: usize = 2048;

struct Model {
    weights: llamero::Model,
    conversation: Arc<Mutex<Conversation>>,
    context: usize,
    threads: usize,
}

struct Conversation {
    session: Session,
    sequence: Sequence,
    last: Option<reply::Summary>,
}

struct State(Arc<llamero::State>);

impl Object for Model {
    const KIND: &'static str = "model";
}

impl Object for State {
    const KIND: &'static str = "saved state";
}

impl Model {
    fn new(conversation: Conversation) -> Self {
        let session = &conversation.session;
        let (weights, context, threads) = (session.model().clone(), session.context(), session.threads());
        Self { weights, context, threads, conversation: Arc::new(Mutex::new(conversation)) }
    }

    /// Starts a job that runs once the earlier ones have let go of the session.
    fn start<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Conversation, &Link) -> Result<T> + Send + 'static,
        finish: impl FnOnce(T) -> Value + Send + 'static,
    ) -> Result<Value> {
        let conversation = self.conversation.clone();
        let in_turn = move |link: &Link| {
            let mut conversation =
                conversation.lock().map_err(|_| "the model has panicked; load it again")?;
            link.ensure_wanted()?;
            work(&mut conversation, link)
        };
        jobs::start(in_turn, finish)
    }
}

pub fn call(name: &str, args: &Args) -> Result<Value> {
    match name {
        "load" => load::start(args),
        "llamero_free" => Ok(args.get("m").free::<Model>()?.map(drop).into()),
        _ => of_model(name, &*args.handle::<Model>("m")?.get()?, args),
    }
}

fn of_model(name: &str, model: &Model, args: &Args) -> Result<Value> {
    let weights = &model.weights;
    match name {
        "llamero_info" => Ok(Value::record([
            ("architecture", weights.architecture().into()),
            ("parameters", weights.parameters().into()),
            ("size_bytes", weights.size_bytes().into()),
            ("vocabulary_size", Value::count(weights.vocabulary_size())),
            ("trained_context", Value::count(weights.trained_context())),
            ("context", Value::count(model.context)),
            ("threads", Value::count(model.threads)),
            ("gpu_layers", Value::count(weights.placement().gpu_layers)),
        ])),
        "llamero_tokenize" => {
            let options = EncodeOptions::new().add_special(args.get("add_special").flag()?);
            let options = options.parse_special(args.get("parse_special").flag()?);
            Ok(ids(weights.tokenizer().encode_with(&args.get("text").text()?, &options)))
        }
        "llamero_detokenize" => Ok(weights.tokenizer().decode(&tokens(weights, &args.get("tokens"))?).into()),
        "reply" => reply::start(model, args),
        "stats" => model.start(|conversation, _| Ok(conversation.last.clone()), Value::from),
        "embed" => embed(model, args),
        "save" => save(model, args.given("path").map(|path| path.text()).transpose()?),
        "restore" => restore(model, &args.get("state")),
        _ => unknown(name),
    }
}

/// As on the command line, the text of a control token is that token.
fn encode(model: &llamero::Model, text: &str) -> Vec<u32> {
    model.tokenizer().encode_with(text, &EncodeOptions::new().parse_special(true))
}

fn tokens(model: &llamero::Model, ids: &Arg) -> Result<Vec<u32>> {
    let (ids, known) = (ids.sizes()?, model.vocabulary_size());
    ensure!(ids.iter().all(|&id| id < known), "token ids must be below {known}");
    Ok(ids.into_iter().map(|id| id as u32).collect())
}

fn ids(tokens: Vec<u32>) -> Value {
    Value::Integers(tokens.into_iter().map(u32::cast_signed).collect())
}

/// The embeddings, one after another.
fn embed(model: &Model, args: &Args) -> Result<Value> {
    let named = args.given("pooling").map(|name| name.text()).transpose()?;
    let pooling = match (named.as_deref(), model.weights.pooling()) {
        (None, Pooling::None) | (Some("mean"), _) => Pooling::Mean,
        (None, own) => own,
        (Some("first"), _) => Pooling::First,
        (Some("last"), _) => Pooling::Last,
        (Some(other), _) => bail!("`pooling` must be NULL, \"mean\", \"first\" or \"last\", not {other:?}"),
    };
    let (texts, normalize) = (args.get("texts").texts()?, args.get("normalize").flag()?);
    let scale = move |row: &[f32]| if normalize { normalize_embedding(row) } else { row.to_vec() };
    let work = move |Conversation { session, sequence, .. }: &mut Conversation, link: &Link| {
        let (mut values, mut group, most) = (Vec::new(), Vec::new(), session.longest_sequence());
        for (text, number) in texts.iter().zip(1..) {
            let tokens = encode(session.model(), text);
            let len = tokens.len();
            ensure!((1..=most).contains(&len), "text {number} has {len} tokens, and must have 1 to {most}");
            group.push(tokens);
            if number < texts.len() && group.iter().map(Vec::len).sum::<usize>() < EMBEDDED_AT_ONCE {
                continue;
            }
            link.ensure_wanted()?;
            let done = values.len();
            let mut run = |session: &mut Session| {
                values.truncate(done);
                session.embed(&group, pooling, |_, row| values.extend(scale(row)))
            };
            match run(session) {
                // The conversation gives way. Its next prompt is then read again.
                Err(error) if error.kind() == ErrorKind::ContextFull => {
                    session.rewind(*sequence, 0)?;
                    run(session)?;
                }
                outcome => outcome?,
            }
            group.clear();
        }
        Ok(values)
    };
    model.start(work, Value::Floats)
}

fn save(model: &Model, path: Option<String>) -> Result<Value> {
    let work = move |Conversation { session, sequence, .. }: &mut Conversation, _: &Link| {
        if let Some(path) = path {
            session.save_file(&[*sequence], path)?;
            return Ok(None);
        }
        let mut state = llamero::State::new();
        session.save(&[*sequence], &mut state)?;
        Ok(Some(State(Arc::new(state))))
    };
    model.start(work, |state| state.map(Handle::new).into())
}

fn restore(model: &Model, state: &Arg) -> Result<Value> {
    let state = match state.is_text() {
        true => Arc::new(llamero::State::open(state.text()?)?),
        false => state.handle::<State>()?.get()?.0.clone(),
    };
    let work = move |Conversation { session, sequence, .. }: &mut Conversation, _: &Link| {
        session.restore(*sequence, &state)?;
        Ok(session.tokens(*sequence)?.to_vec())
    };
    model.start(work, ids)
}
