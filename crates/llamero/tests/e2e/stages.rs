//! A model in stages, against the same model in one piece, which other tests hold to `transformers`.

use std::collections::VecDeque;
use std::fs;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use llamero::stages::{Stage, Transport, cut};
use llamero::{
    Chunk, ErrorKind, GpuLayers, Logits, Model, ModelOptions, Pooling, ReplyOptions, Sampling, Service,
    Session, SessionOptions,
};

use crate::command::gpu;
use crate::families::families;

/// What a test sees of a [`Chain`], and how it breaks it.
#[derive(Default)]
struct Probe {
    most_under_way: AtomicUsize,
    received: AtomicUsize,
    /// The number of the reply that is lost, if that is not zero.
    lost: AtomicUsize,
    /// No reply comes while this is held.
    gate: Mutex<()>,
    last_sent: Mutex<Vec<u8>>,
}

/// Stages that run a message as soon as it is sent, and so as far ahead of the session as any could be.
struct Chain {
    stages: Vec<Stage>,
    replies: VecDeque<llamero::Result<Vec<u8>>>,
    probe: Arc<Probe>,
}

impl Chain {
    fn new(stages: Vec<Stage>) -> Self {
        Self { stages, replies: VecDeque::new(), probe: Arc::default() }
    }
}

impl Transport for Chain {
    fn send(&mut self, message: Vec<u8>) {
        self.probe.last_sent.lock().unwrap().clone_from(&message);
        self.replies
            .push_back(self.stages.iter_mut().try_fold(message, |message, stage| stage.run(&message)));
        self.probe.most_under_way.fetch_max(self.replies.len(), SeqCst);
    }

    fn receive(&mut self) -> Result<Vec<u8>, String> {
        drop(self.probe.gate.lock());
        if self.probe.received.fetch_add(1, SeqCst) + 1 == self.probe.lost.load(SeqCst) {
            return Err("the cable is cut".to_owned());
        }
        self.replies.pop_front().unwrap().map_err(|error| error.to_string())
    }
}

fn on_cpu() -> ModelOptions {
    ModelOptions::new().gpu_layers(GpuLayers::Count(0))
}

fn sizes() -> SessionOptions {
    SessionOptions::new().context(256).batch_size(16).max_sequences(4).threads(1)
}

fn open(family: &str, options: ModelOptions) -> llamero::Result<Model> {
    Model::open_with(families().join(family), &options)
}

fn stage(family: &str, blocks: Range<usize>) -> Stage {
    Stage::new(&open(family, on_cpu().stage(blocks)).unwrap(), &sizes()).unwrap()
}

fn whole(family: &str) -> Session {
    Session::with_options(&open(family, on_cpu()).unwrap(), &sizes()).unwrap()
}

fn staged(
    family: &str,
    count: usize,
    options: &ModelOptions,
    sizes: &SessionOptions,
) -> (Session, Arc<Probe>) {
    let cuts = cut(families().join(family), options, &vec![1; count]).unwrap();
    let mut models =
        Vec::from_iter(cuts.into_iter().map(|blocks| open(family, options.clone().stage(blocks)).unwrap()));
    let last = models.pop().unwrap();
    let chain = Chain::new(models.iter().map(|model| Stage::new(model, sizes).unwrap()).collect());
    let probe = chain.probe.clone();
    (Session::after_stages(&last, sizes, chain).unwrap(), probe)
}

fn tokens(seed: u32, len: u32) -> Vec<u32> {
    (0..len).map(|at| 4 + (seed * 31 + at * at * 7 + at) % 35).collect()
}

/// The logits of a prompt in several passes, of a fork in the middle of a page, and after a rewind.
fn exercise(session: &mut Session) -> Vec<f32> {
    let mut logits = Vec::new();
    let mut run = |session: &mut Session, chunks: &[Chunk<'_>]| {
        session.evaluate(chunks, |_, row| logits.extend_from_slice(row)).unwrap();
    };
    let first = session.add_sequence().unwrap();
    run(session, &[Chunk::new(first, &tokens(1, 37), Logits::All)]);
    session.checkpoint(first).unwrap();
    let second = session.fork(first).unwrap();
    run(session, &[Chunk::new(first, &tokens(2, 21), Logits::None), Chunk::new(second, &[9], Logits::Last)]);
    run(session, &[Chunk::new(first, &[5], Logits::Last), Chunk::new(second, &tokens(3, 4), Logits::All)]);
    assert_eq!(session.rewind(first, 37).unwrap(), 37);
    run(session, &[Chunk::new(first, &tokens(4, 3), Logits::All)]);
    logits
}

fn weight_bytes(family: &str, options: ModelOptions) -> u64 {
    open(family, options).unwrap().placement().host.weight_bytes
}

#[test]
fn every_family_has_the_same_bits_in_stages() {
    let names =
        fs::read_dir(families()).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let pairs =
        Vec::from_iter(names.filter(|name| !name.starts_with('.') && name != "bert").map(|name| (name, 2)));
    assert!(pairs.len() >= 15);
    for (family, count) in pairs.into_iter().chain(["gemma3", "qwen35"].map(|name| (name.to_owned(), 3))) {
        let (mut session, probe) = staged(&family, count, &on_cpu(), &sizes());
        assert!(exercise(&mut session) == exercise(&mut whole(&family)), "{family} in {count}");
        assert!(probe.most_under_way.load(SeqCst) >= count, "the passes of a prompt do not overlap");
    }
}

#[test]
#[ignore = "needs a GPU"]
fn stages_use_their_own_devices() {
    let exact = sizes().key_type(llamero::DType::F32).value_type(llamero::DType::F32);
    for (family, layers) in
        [("qwen35", GpuLayers::All), ("gemma3", GpuLayers::Count(2)), ("mixtral", GpuLayers::All)]
    {
        let options = ModelOptions::new()
            .devices([gpu()])
            .gpu_layers(layers)
            .cpu_moe(usize::from(family == "mixtral"))
            .plan_for(exact.clone());
        assert!(open(family, options.clone().stage(0..1)).unwrap().placement().devices[0].weight_bytes > 0);
        let (mut session, _) = staged(family, 2, &options, &exact);
        let mut alone = Session::with_options(&open(family, on_cpu()).unwrap(), &exact).unwrap();
        let pairs = exercise(&mut session).into_iter().zip(exercise(&mut alone));
        assert!(pairs.into_iter().all(|(ours, theirs)| (ours - theirs).abs() < 1e-3), "{family}");
        assert!(session.device_stats()[0].dispatches > 0);
    }
}

#[test]
fn a_stage_loads_only_its_own_weights() {
    // Qwen 2 keeps no table that every stage needs, other than RoPE's few numbers.
    let all = weight_bytes("qwen2", on_cpu());
    let embedding = llamero::Contents::open(families().join("qwen2")).unwrap();
    let embedding =
        embedding.tensors.iter().find(|tensor| tensor.name == "token_embd.weight").unwrap().size_bytes;
    let halves = [0..1, 1..2].map(|blocks| weight_bytes("qwen2", on_cpu().stage(blocks)));
    assert!(halves.iter().all(|&half| half <= (all + embedding) / 2 + 1024), "{halves:?} of {all}");
}

#[test]
fn a_crowd_gets_the_lone_replies() {
    let options = ReplyOptions::new().sampling(Sampling::greedy()).ignore_end_of_turn(true).max_tokens(50);
    // They share a prefix, outnumber the slots, and together outgrow the cache.
    let prompts = Vec::from_iter((0..7).map(|seed| [tokens(0, 40), tokens(seed, 3 + 5 * seed)].concat()));
    for (family, count) in [("qwen2", 2), ("qwen35", 3), ("gemma3", 2)] {
        let (session, probe) = staged(family, count, &on_cpu(), &sizes().context(128));
        let service = Service::new(session).unwrap();
        let gate = probe.gate.lock().unwrap();
        let mut replies =
            Vec::from_iter(prompts.iter().map(|prompt| service.reply(prompt, &options).unwrap()));
        let mut dropped = service.reply(&prompts[0], &options).unwrap();
        let embedding = service.embed(&prompts[1], Pooling::Mean).unwrap();
        drop(gate);
        dropped.next();
        drop(dropped);

        let alone = Service::new(whole(family)).unwrap();
        for (reply, prompt) in replies.iter_mut().zip(&prompts) {
            let mut expected = alone.reply(prompt, &options).unwrap();
            reply.by_ref().chain(&mut expected).for_each(|piece| drop(piece.unwrap()));
            assert_eq!((reply.tokens(), reply.tokens().len()), (expected.tokens(), 50), "{family}");
        }
        let prompt_tokens = prompts.iter().map(Vec::len).sum::<usize>() as u64;
        assert!(
            service.stats().prompt_tokens + service.stats().reused_tokens > prompt_tokens + 100,
            "none was set aside"
        );
        assert_eq!(
            embedding.wait().unwrap(),
            alone.embed(&prompts[1], Pooling::Mean).unwrap().wait().unwrap()
        );
    }
}

#[test]
fn each_stage_gets_a_batch_of_streams() {
    let options = ReplyOptions::new().sampling(Sampling::greedy()).ignore_end_of_turn(true).max_tokens(20);
    let (session, probe) = staged("gemma3", 3, &on_cpu(), &sizes());
    let service = Service::new(session).unwrap();
    let gate = probe.gate.lock().unwrap();
    let replies = [[5], [6], [7]].map(|prompt| service.reply(&prompt, &options).unwrap());
    drop(gate);
    replies.into_iter().flatten().for_each(|piece| drop(piece.unwrap()));
    assert_eq!(probe.most_under_way.load(SeqCst), 3);
}

#[test]
fn streams_take_turns_beside_embeddings() {
    let options = ReplyOptions::new().sampling(Sampling::greedy()).ignore_end_of_turn(true);
    let (session, probe) = staged("qwen2", 2, &on_cpu(), &sizes());
    // The older stream and the embeddings outlast the stage.
    probe.lost.store(60, SeqCst);
    let service = Service::new(session).unwrap();
    let gate = probe.gate.lock().unwrap();
    let older = service.reply(&[5], &options).unwrap();
    let _embeddings = Vec::from_iter((0..2).map(|_| service.embed(&[7], Pooling::Mean).unwrap()));
    let younger = service.reply(&[6], &options.max_tokens(8)).unwrap();
    let _more = Vec::from_iter((0..100).map(|_| service.embed(&[7], Pooling::Mean).unwrap()));
    drop(gate);
    assert!(younger.collect::<Result<String, _>>().is_ok() && older.collect::<Result<String, _>>().is_err());
}

#[test]
fn adapters_follow_their_blocks() {
    let options = on_cpu().adapter(families().join("qwen3moe/lora.gguf"), 0.6);
    let mut alone = Session::with_options(&open("qwen3moe", options.clone()).unwrap(), &sizes()).unwrap();
    let logits = exercise(&mut staged("qwen3moe", 2, &options, &sizes()).0);
    assert!(logits == exercise(&mut alone) && logits != exercise(&mut whole("qwen3moe")));
}

#[test]
fn a_lost_stage_fails_every_request_with_its_cause() {
    let options = ReplyOptions::new().ignore_end_of_turn(true);
    for lost in 2..12 {
        let (session, probe) = staged("qwen2", 2, &on_cpu(), &sizes());
        probe.lost.store(lost, SeqCst);
        let service = Service::new(session).unwrap();
        for reply in [1, 2, 3, 4, 5].map(|seed| service.reply(&tokens(seed, 12), &options)) {
            let error = reply.and_then(|reply| reply.collect::<Result<String, _>>()).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Device);
            assert!(
                error.to_string().contains("a stage of the model has failed: the cable is cut"),
                "{error}"
            );
        }
    }
}

#[test]
fn the_session_shrinks_to_the_smallest_stage() {
    let first = open("qwen35", on_cpu().stage(0..1)).unwrap();
    let chain = Chain::new(vec![Stage::new(&first, &sizes().context(96).batch_size(8)).unwrap()]);
    let last = open("qwen35", on_cpu().stage(1..3)).unwrap();
    let mut session = Session::after_stages(&last, &sizes(), chain).unwrap();
    assert_eq!((session.context(), session.batch_size()), (96, 8));
    assert!(exercise(&mut session) == exercise(&mut whole("qwen35")));
}

#[test]
fn mistakes_are_named() {
    let last = open("gemma3", on_cpu().stage(2..3)).unwrap();
    let after = |stages| Session::after_stages(&last, &sizes(), Chain::new(stages)).map(drop);
    let first = open("gemma3", on_cpu().stage(0..2)).unwrap();
    let (mut session, _) = staged("qwen2", 2, &on_cpu(), &sizes());
    let sequence = session.add_sequence().unwrap();
    for (outcome, cause) in [
        (after(vec![]), "starts at block 2, but those before it hold 0"),
        (after(vec![stage("gemma3", 1..2), stage("gemma3", 0..1)]), "starts at block 1"),
        (after(vec![stage("qwen35", 0..2)]), "different models"),
        (Session::new(&last).map(drop), "only one stage"),
        (
            Session::after_stages(&first, &sizes(), Chain::new(vec![])).map(drop),
            "needs the model's last blocks",
        ),
        (Stage::new(&last, &sizes()).map(drop), "run in a session"),
        (open("gemma3", on_cpu().stage(2..4)).map(drop), "2..4 are not some of its 3 blocks"),
        (open("gemma3", on_cpu().stage(1..1)).map(drop), "1..1 are not"),
        (
            open("gemma4", on_cpu().stage(4..5)).map(drop),
            "blocks from 4 on attend to the state of earlier ones",
        ),
        (open("bert", on_cpu().stage(0..1)).map(drop), "has no stages"),
        (cut(families().join("qwen2"), &on_cpu(), &[1; 3]).map(drop), "1 to 2 stages, not 3"),
        (session.save(&[sequence], &mut llamero::State::new()), "runs in stages"),
    ] {
        let error = outcome.unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn a_stage_survives_any_message() {
    let (mut session, probe) = staged("qwen35", 2, &on_cpu(), &sizes());
    let greeting = probe.last_sent.lock().unwrap().clone();
    exercise(&mut session);
    let pass = probe.last_sent.lock().unwrap().clone();

    let mut stage = stage("qwen35", 0..2);
    assert!(stage.run(&pass).unwrap_err().to_string().contains("none of the session's state"));
    stage.run(&greeting).unwrap();
    stage.run(&pass).unwrap();
    for message in [greeting, pass] {
        for at in 0..message.len() {
            assert!(stage.run(&message[..at]).is_err());
            for flip in [1, 0x80] {
                let mut damaged = message.clone();
                damaged[at] ^= flip;
                let _ = stage.run(&damaged);
            }
        }
    }
}
