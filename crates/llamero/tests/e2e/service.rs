//! A service, against a session that does one thing at a time.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Barrier};
use std::task::{Context, Poll, Wake, Waker};

use llamero::{
    ErrorKind, FinishReason, Model, Pooling, ReplyOptions, ReplyStream, Sampling, Service, Session,
    SessionOptions,
};

use crate::tiny::{SCRIPT, Tiny, prompt};

/// Room for replies that outlast any test.
const CONTEXT: usize = 1 << 16;

fn session(model: &Model) -> Session {
    Session::with_options(model, &SessionOptions::new().context(CONTEXT).max_sequences(5).threads(1)).unwrap()
}

fn endless() -> ReplyOptions {
    ReplyOptions::new().sampling(Sampling::greedy()).ignore_end_of_turn(true)
}

/// A waker that holds the engine's thread until the test has met it twice.
struct Gate(Barrier);

impl Wake for Gate {
    fn wake(self: Arc<Self>) {
        self.0.wait();
        self.0.wait();
    }
}

/// Runs `act` while the engine stands still, in the middle of a reply that is then dropped.
fn while_held<T>(service: &Service, act: impl FnOnce() -> T) -> T {
    let gate = Arc::new(Gate(Barrier::new(2)));
    let mut holder = service.reply(&prompt("holder"), &endless()).unwrap();
    while let Poll::Ready(piece) = holder.poll_next(&mut Context::from_waker(&Waker::from(gate.clone()))) {
        piece.unwrap().unwrap();
    }
    gate.0.wait();
    let outcome = act();
    drop(holder);
    gate.0.wait();
    outcome
}

fn text(reply: &mut ReplyStream) -> String {
    reply.collect::<Result<_, _>>().unwrap()
}

#[test]
fn replies_share_batches_and_equal_the_lone_ones() {
    let (model, options) = (Tiny::random().load(), endless().max_tokens(40));
    let prompts = ["one", "second", "3", "and-a-fourth"].map(prompt);
    let service = Service::new(session(&model)).unwrap();
    let (before, replies) = while_held(&service, || {
        (service.stats(), prompts.each_ref().map(|prompt| service.reply(prompt, &options).unwrap()))
    });

    let mut alone = session(&model);
    let sequence = alone.add_sequence().unwrap();
    for (prompt, mut reply) in prompts.iter().zip(replies) {
        let mut expected = alone.reply(sequence, prompt, &options).unwrap();
        assert_eq!(text(&mut reply), expected.by_ref().collect::<Result<String, _>>().unwrap());
        assert_eq!((reply.tokens(), reply.finish_reason()), (expected.tokens(), Some(&FinishReason::Length)));
    }
    // The batch in which the engine was held has one token.
    let after = service.stats();
    assert_eq!(after.batches - before.batches, 1 + 40);
    assert_eq!(after.generated_tokens - before.generated_tokens, 1 + 4 * 40);
    assert_eq!((after.running, after.queued), (0, 0));
}

#[test]
fn a_reply_says_how_it_ended_and_what_it_reused() {
    let service = Service::new(session(&Tiny::scripted().load())).unwrap();
    let (question, options) = (prompt("question"), ReplyOptions::new().sampling(Sampling::greedy()));
    let mut whole = service.reply(&question, &options).unwrap();
    assert_eq!((text(&mut whole).as_str(), whole.finish_reason()), (SCRIPT, Some(&FinishReason::EndOfTurn)));
    assert_eq!((whole.stats().generated_tokens, whole.stats().reused_tokens), (SCRIPT.len() + 1, 0));

    let mut stopped = service.reply(&question, &options.clone().stop("é,")).unwrap();
    assert_eq!(text(&mut stopped), "Caf");
    assert_eq!(stopped.finish_reason(), Some(&FinishReason::Stop("é,".into())));
    assert_eq!((stopped.stats().reused_tokens, stopped.stats().prompt_evaluated), (question.len() - 1, 1));

    let refusal = |prompt: &[u32]| service.reply(prompt, &options).unwrap_err().kind();
    assert_eq!([refusal(&[]), refusal(&[9999])], [ErrorKind::InvalidInput; 2]);
    assert_eq!(refusal(&vec![1; CONTEXT + 1]), ErrorKind::ContextFull);
}

#[test]
fn a_flag_cancels_a_reply_which_can_outlive_its_service() {
    let (service, flag) =
        (Service::new(session(&Tiny::random().load())).unwrap(), Arc::<AtomicBool>::default());
    let mut reply = service.reply(&prompt("x"), &endless().cancel_flag(flag.clone())).unwrap();
    drop(service);
    assert_eq!(reply.by_ref().take(20).flatten().count(), 20);
    flag.store(true, Ordering::Relaxed);
    text(&mut reply);
    assert_eq!(reply.finish_reason(), Some(&FinishReason::Cancelled));
}

#[test]
fn embeddings_share_a_batch_and_equal_a_sessions() {
    let (model, texts) = (Tiny::random().load(), ["one", "second", "3"].map(prompt));
    let service = Service::new(session(&model)).unwrap();
    for pooling in [Pooling::Mean, Pooling::None] {
        let mut expected = vec![Vec::new(); texts.len()];
        session(&model).embed(&texts, pooling, |text, row| expected[text].push(row.to_vec())).unwrap();
        let (before, started) = while_held(&service, || {
            (service.stats(), texts.each_ref().map(|text| service.embed(text, pooling).unwrap()))
        });
        assert_eq!(expected, started.map(|embedding| embedding.wait().unwrap()));
        assert_eq!(service.stats().batches - before.batches, 1 + 1);
    }
}
