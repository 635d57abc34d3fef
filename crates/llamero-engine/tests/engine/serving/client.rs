//! Requests, what they must get, and what they do get.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock, Mutex};

use llamero_engine::sampling::{Logprobs, SamplingParams};
use llamero_engine::serving::{Event, Job, Sink, Task, Usage};
use llamero_engine::{Chunk, End, Engine, Error, Logits, Pooler, Style, Writer};
use llamero_models::Pooling;
use llamero_text::{Constraint, Grammars, Tokenizer};

use crate::common::{TINY, words};

/// A character for each token, from `A` on.
static TOKENIZER: LazyLock<Arc<Tokenizer>> = LazyLock::new(|| {
    words::tokenizer(('A'..).take(TINY.vocabulary - words::FIRST as usize).map(String::from))
});
const LIKELIEST: usize = 2;

#[derive(Clone, Copy, Debug)]
pub enum Wish {
    Reply { tokens: usize, scores_prompt: bool },
    Embedding(Option<Pooling>),
}

#[derive(Clone, Debug)]
pub struct Request {
    pub prompt: Vec<u32>,
    pub wish: Wish,
    pub slot: Option<usize>,
    pub reuse: bool,
    pub sampling: SamplingParams,
    pub regex: Option<&'static str>,
}

/// A sampled reply of `tokens`, unless the context ends it.
pub fn reply(prompt: &[u32], tokens: usize) -> Request {
    let (seed, wish) = (Some(prompt.len() as u64), Wish::Reply { tokens, scores_prompt: false });
    let sampling = SamplingParams { temperature: 3.0, top_p: 1.0, min_p: 0.0, seed, ..Default::default() };
    Request { prompt: prompt.to_vec(), wish, slot: None, reuse: true, sampling, regex: None }
}

pub fn embedding(prompt: &[u32], pooling: Option<Pooling>) -> Request {
    Request { wish: Wish::Embedding(pooling), ..reply(prompt, 0) }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Transcript {
    pub scores: Vec<Logprobs>,
    pub tokens: Vec<(u32, Option<Logprobs>)>,
    pub embeddings: Vec<Vec<f32>>,
    pub end: Option<End>,
}

impl Transcript {
    pub fn starts_with(&self, start: &Self) -> bool {
        self.scores.starts_with(&start.scores)
            && self.tokens.starts_with(&start.tokens)
            && self.embeddings.starts_with(&start.embeddings)
    }
}

impl Request {
    pub fn in_slot(self, slot: usize) -> Self {
        Self { slot: Some(slot), ..self }
    }

    /// What it gets from an engine of its own, with no scheduler.
    pub fn alone(&self, mut engine: Engine) -> Transcript {
        let (sequence, mut rows) = (engine.add_sequence().unwrap(), Vec::new());
        let chunks = [Chunk { sequence, tokens: &self.prompt, logits: Logits::All }];
        let mut expected = Transcript { end: Some(End::Length), ..Transcript::default() };
        let (most, scores_prompt) = match self.wish {
            Wish::Reply { tokens, scores_prompt } => (tokens, scores_prompt),
            Wish::Embedding(pooling) => {
                engine.embed(&chunks, |_, row| rows.push(row.to_vec())).unwrap();
                return Transcript { embeddings: pool(rows, pooling), ..expected };
            }
        };
        engine.evaluate(&chunks, |_, row| rows.push(row.to_vec())).unwrap();
        let scored = rows.iter().zip(&self.prompt[1..]).filter(|_| scores_prompt);
        expected.scores = scored.map(|(row, &next)| Logprobs::of(row, next, LIKELIEST).unwrap()).collect();

        let (mut writer, mut row) = (self.writer(), rows.pop().unwrap());
        for count in 1..=most {
            let written = writer.write(&row).unwrap();
            expected.tokens.push((written.token, written.logprobs));
            if written.token == words::END {
                return Transcript { end: Some(End::Turn), ..expected };
            } else if count == most {
                break;
            } else if self.prompt.len() + count > engine.longest_sequence() {
                return Transcript { end: Some(End::ContextFull), ..expected };
            }
            let chunks = [Chunk { sequence, tokens: &[written.token], logits: Logits::Last }];
            row = engine.step(&chunks).unwrap().to_vec();
        }
        expected
    }

    fn writer(&self) -> Writer {
        let compile = |pattern: &str| {
            let grammars = Grammars::new(&TOKENIZER, TINY.vocabulary).unwrap();
            grammars.compile(&TOKENIZER, &Constraint::Regex(pattern.to_owned())).unwrap()
        };
        let style = Style {
            ignore_end_of_turn: true,
            logprobs: Some(LIKELIEST),
            matcher: self.regex.map(compile),
            ..Style::new(self.sampling.clone())
        };
        Writer::new(TOKENIZER.clone(), TINY.vocabulary, style, &self.prompt).unwrap()
    }
}

fn pool(rows: Vec<Vec<f32>>, pooling: Option<Pooling>) -> Vec<Vec<f32>> {
    let mean =
        |at: usize| (rows.iter().map(|row| f64::from(row[at])).sum::<f64>() / rows.len() as f64) as f32;
    match pooling {
        None => rows,
        Some(Pooling::First) => rows[..1].to_vec(),
        Some(Pooling::Last) => rows[rows.len() - 1..].to_vec(),
        Some(_) => vec![(0..rows[0].len()).map(mean).collect()],
    }
}

#[derive(Default)]
struct Inbox {
    transcript: Mutex<Transcript>,
    conclusion: Mutex<Option<Result<Usage, Arc<Error>>>>,
    has_left: AtomicBool,
}

#[derive(Clone)]
pub struct Client {
    pub request: Request,
    inbox: Arc<Inbox>,
}

impl Client {
    pub fn new(request: Request) -> Self {
        Self { request, inbox: Arc::default() }
    }

    pub fn job(&self) -> Job {
        let Request { prompt, wish, slot, reuse, .. } = self.request.clone();
        let task = match wish {
            Wish::Embedding(pooling) => Task::Embed(Pooler::new(pooling, prompt.len())),
            Wish::Reply { tokens, scores_prompt } => Task::Generate {
                writer: Box::new(self.request.writer()),
                max_tokens: tokens,
                prompt_logprobs: scores_prompt.then_some(LIKELIEST),
            },
        };
        Job { tokens: prompt, task, slot, reuse, sink: Box::new(self.clone()) }
    }

    pub fn leave(&self) {
        self.inbox.has_left.store(true, Ordering::Relaxed);
    }

    pub fn transcript(&self) -> Transcript {
        self.inbox.transcript.lock().unwrap().clone()
    }

    pub fn tokens(&self) -> Vec<u32> {
        self.transcript().tokens.iter().map(|(token, _)| *token).collect()
    }

    pub fn conclusion(&self) -> Option<Result<Usage, Arc<Error>>> {
        self.inbox.conclusion.lock().unwrap().clone()
    }

    #[track_caller]
    pub fn usage(&self) -> Usage {
        self.conclusion().unwrap().unwrap()
    }

    #[track_caller]
    pub fn failure(&self) -> String {
        self.conclusion().unwrap().unwrap_err().to_string()
    }

    /// The prompt, the reply and `more`.
    pub fn next_turn(&self, more: &[u32]) -> Vec<u32> {
        [&self.request.prompt, &self.tokens(), more].concat()
    }
}

impl Sink for Client {
    fn send(&self, event: Event) {
        let mut transcript = self.inbox.transcript.lock().unwrap();
        let mut conclusion = self.inbox.conclusion.lock().unwrap();
        assert!(conclusion.is_none(), "{event:?} came after {conclusion:?}");
        match event {
            Event::Scored(logprobs) => transcript.scores.push(logprobs),
            Event::Token(written) => transcript.tokens.push((written.token, written.logprobs)),
            Event::Embedding(row) => transcript.embeddings.push(row),
            Event::Done(outcome) => {
                (transcript.end, *conclusion) = (Some(outcome.end), Some(Ok(outcome.usage)))
            }
            Event::Failed(error) => *conclusion = Some(Err(error)),
        }
    }

    fn is_closed(&self) -> bool {
        self.inbox.has_left.load(Ordering::Relaxed)
    }
}
