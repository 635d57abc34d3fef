//! What stages send each other: a tag, and then lists of little-endian 32-bit words, each after its length.
//!
//! Messages are never stored, so the tags hold the release, and only stages of one release work together.

use llamero_models::Spec;

use crate::Options;
use crate::flight::Order;
use crate::ledger::Kind;
use crate::runner::Inputs;

const GREETING: &[u8] = concat!("llamero ", env!("CARGO_PKG_VERSION"), " greeting").as_bytes();
const PASS: &[u8] = concat!("llamero ", env!("CARGO_PKG_VERSION"), " pass").as_bytes();

pub(super) enum Message {
    Greeting(Greeting),
    /// With the stream after the stages so far.
    Pass(Box<Order>, Vec<f32>),
}

/// The first message of a session. Each stage adds itself to it.
pub(super) struct Greeting {
    fingerprint: u64,
    /// The stages that it has been through, and their blocks.
    pub stages: usize,
    blocks: usize,
    /// The context, batch size, sequences and checkpoints that all of them have room for.
    sizes: [usize; 4],
}

impl Greeting {
    pub fn new(fingerprint: u64, stages: usize, blocks: usize, options: Options) -> Self {
        let sizes = [options.context, options.max_batch, options.max_sequences, options.checkpoints];
        Self { fingerprint, stages, blocks, sizes }
    }

    /// Refuses it unless the blocks of `spec` come next.
    pub fn check(&self, fingerprint: u64, spec: &Spec) -> Result<(), String> {
        if self.fingerprint != fingerprint {
            return Err("the stages hold different models".to_owned());
        }
        let (held, start) = (self.blocks, spec.blocks.start);
        if held != start || self.stages > held {
            return Err(format!("a stage starts at block {start}, but those before it hold {held} blocks"));
        }
        Ok(())
    }

    /// Each pool of state grows with each of these sizes, so a stage can take the units of a smaller session.
    pub fn within(&self, options: Options) -> Options {
        let [context, max_batch, max_sequences, checkpoints] = self.sizes;
        Options {
            context: options.context.min(context),
            max_batch: options.max_batch.min(max_batch),
            max_sequences: options.max_sequences.min(max_sequences),
            checkpoints: options.checkpoints.min(checkpoints),
            ..options
        }
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = GREETING.to_vec();
        put(&mut bytes, &[self.fingerprint as u32, (self.fingerprint >> 32) as u32], u32::to_le_bytes);
        put(&mut bytes, &[self.stages, self.blocks], |count| (count as u32).to_le_bytes());
        put(&mut bytes, &self.sizes, |size| (size as u32).to_le_bytes());
        bytes
    }

    fn decode(bytes: &mut &[u8]) -> Option<Self> {
        let count = |word| u32::from_le_bytes(word) as usize;
        let [low, high] = take(bytes, u32::from_le_bytes)?.try_into().ok()?;
        let [stages, blocks] = take(bytes, count)?.try_into().ok()?;
        let sizes = take(bytes, count)?.try_into().ok()?;
        Some(Self { fingerprint: u64::from(high) << 32 | u64::from(low), stages, blocks, sizes })
    }
}

impl Message {
    pub fn decode(message: &[u8]) -> Result<Self, String> {
        let (mut rest, is_greeting) = match (message.strip_prefix(GREETING), message.strip_prefix(PASS)) {
            (Some(rest), _) => (rest, true),
            (_, Some(rest)) => (rest, false),
            _ => return Err("the message is not from a stage of this release of llamero".to_owned()),
        };
        let decoded = if is_greeting {
            Greeting::decode(&mut rest).map(Self::Greeting)
        } else {
            decode_pass(&mut rest)
        };
        decoded.filter(|_| rest.is_empty()).ok_or_else(|| "a stage's message is damaged".to_owned())
    }
}

pub(super) fn pass(order: &Order, stream: &[f32]) -> Vec<u8> {
    let mut bytes = PASS.to_vec();
    let copies = Vec::from_iter(order.copies.iter().flat_map(|&(kind, from, to)| [kind as u32, from, to]));
    put(&mut bytes, &copies, u32::to_le_bytes);
    order.inputs.each().into_iter().for_each(|list| put(&mut bytes, list, i32::to_le_bytes));
    put(&mut bytes, stream, f32::to_le_bytes);
    bytes
}

/// The last list is left out: it has the wanted rows, which each stage chooses for itself.
pub(super) fn is_same_pass(first: &Order, second: &Order) -> bool {
    let ([first @ .., _], [second @ .., _]) = (first.inputs.each(), second.inputs.each());
    first == second
}

fn decode_pass(bytes: &mut &[u8]) -> Option<Message> {
    let copy = |&[kind, from, to]: &[u32; 3]| Some((*Kind::ALL.get(kind as usize)?, from, to));
    let copies = take(bytes, u32::from_le_bytes)?.as_chunks().0.iter().map(copy).collect::<Option<_>>()?;
    let mut lists: [Vec<i32>; 11] = Default::default();
    for list in &mut lists {
        *list = take(bytes, i32::from_le_bytes)?;
    }
    let inputs = Some(Inputs::from(lists)).filter(Inputs::is_consistent)?;
    Some(Message::Pass(Box::new(Order { copies, inputs }), take(bytes, f32::from_le_bytes)?))
}

fn put<T: Copy>(bytes: &mut Vec<u8>, list: &[T], word: impl Fn(T) -> [u8; 4]) {
    bytes.reserve(8 + 4 * list.len());
    bytes.extend((list.len() as u64).to_le_bytes());
    bytes.extend(list.iter().flat_map(|&value| word(value)));
}

fn take<T>(bytes: &mut &[u8], value: impl Fn([u8; 4]) -> T) -> Option<Vec<T>> {
    let (len, rest) = bytes.split_first_chunk()?;
    let words = rest.as_chunks().0.get(..usize::try_from(u64::from_le_bytes(*len)).ok()?)?;
    *bytes = &rest[4 * words.len()..];
    Some(words.iter().map(|&word| value(word)).collect())
}
