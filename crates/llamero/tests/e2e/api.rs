//! The library, as a program uses it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use llamero::{
    Chunk, ErrorKind, FinishReason, Logits, Message, Model, ReplyOptions, Sampling, Session, SessionOptions,
    Tokenizer,
};

use crate::tiny::{CONTEXT, EOS, SCRIPT, TEMPLATE, Tiny, ids, prompt};

fn greedy() -> ReplyOptions {
    ReplyOptions::new().sampling(Sampling::greedy())
}

#[test]
fn a_reply_ends_for_each_reason() {
    let model = Tiny::scripted().load();
    for (context, options, text, reason, generated) in [
        (64, greedy(), SCRIPT, FinishReason::EndOfTurn, SCRIPT.len() + 1),
        (64, greedy().max_tokens(5), "Café", FinishReason::Length, 5),
        (64, greedy().max_tokens(4), "Caf\u{fffd}", FinishReason::Length, 4),
        (64, greedy().max_tokens(0), "", FinishReason::Length, 0),
        (64, greedy().stop("ax").stop("é,"), "Caf", FinishReason::Stop("é,".into()), 6),
        (64, greedy().stop("afx").max_tokens(3), "Caf", FinishReason::Length, 3),
        (5, greedy(), "Caf", FinishReason::ContextFull, 3),
        (3, greedy(), "C", FinishReason::ContextFull, 1),
    ] {
        let mut session = Session::with_options(&model, &SessionOptions::new().context(context)).unwrap();
        let sequence = session.add_sequence().unwrap();
        let mut reply = session.reply(sequence, &prompt("xy"), &options).unwrap();
        assert_eq!(reply.finish_reason(), None);
        let pieces = Vec::from_iter(reply.by_ref().map(Result::unwrap));
        assert!(pieces.iter().all(|piece| !piece.is_empty()));
        assert_eq!((pieces.concat().as_str(), reply.finish_reason()), (text, Some(&reason)));
        assert_eq!(reply.tokens(), &[ids(SCRIPT), vec![EOS]].concat()[..generated]);

        let stats = reply.stats();
        assert_eq!((stats.prompt_evaluated, stats.generated_tokens), (3, generated));
        assert_eq!(stats.generated_evaluated, generated.saturating_sub(1));
    }
}

#[test]
fn a_reply_reuses_the_prefix_that_is_held_and_says_the_same() {
    let model = Tiny::random().load();
    let options = greedy().ignore_end_of_turn(true).max_tokens(8);
    let reply = |session: &mut Session, sequence, prompt: &[u32]| {
        let mut reply = session.reply(sequence, prompt, &options).unwrap();
        reply.by_ref().for_each(|piece| drop(piece.unwrap()));
        (reply.tokens().to_vec(), reply.stats())
    };
    let mut session = Session::new(&model).unwrap();
    let sequence = session.add_sequence().unwrap();
    let first = prompt(&"abcde".repeat(8));
    let second = [first.clone(), reply(&mut session, sequence, &first).0, ids("more")].concat();
    let edited = [&second[..35], &ids("zz")].concat();

    // The last token of a reply is never evaluated, and the last of a prompt always is.
    for (prompt, reused) in [(&second, 41 + 7), (&second, second.len() - 1), (&edited, 35)] {
        let (tokens, stats) = reply(&mut session, sequence, prompt);
        assert_eq!((stats.reused_tokens, stats.prompt_evaluated), (reused, prompt.len() - reused));
        let mut fresh = Session::new(&model).unwrap();
        let empty = fresh.add_sequence().unwrap();
        assert_eq!(tokens, reply(&mut fresh, empty, prompt).0);
    }
}

#[test]
fn cancelling_keeps_what_was_evaluated() {
    let mut session = Session::new(&Tiny::scripted().load()).unwrap();
    let sequence = session.add_sequence().unwrap();
    let flag = Arc::new(AtomicBool::new(false));
    let mut reply = session.reply(sequence, &prompt("x"), &greedy().cancel_flag(flag.clone())).unwrap();
    assert_eq!(reply.by_ref().take(2).collect::<Result<String, _>>().unwrap(), "Ca");
    flag.store(true, Ordering::Relaxed);
    assert!(reply.next().is_none());
    assert_eq!(reply.finish_reason(), Some(&FinishReason::Cancelled));
    assert_eq!(session.tokens(sequence).unwrap(), prompt("xC"));
}

#[test]
fn a_refused_prompt_leaves_the_sequence_alone() {
    let mut session = Session::new(&Tiny::scripted().load()).unwrap();
    let sequence = session.add_sequence().unwrap();
    session
        .evaluate(&[Chunk::new(sequence, &[5, 6], Logits::None)], |_, _| panic!("no row is wanted"))
        .unwrap();
    for (prompt, options, kind) in [
        (vec![], greedy(), ErrorKind::InvalidInput),
        (vec![7, 259], greedy(), ErrorKind::InvalidInput),
        (vec![7; CONTEXT + 1], greedy(), ErrorKind::ContextFull),
        (vec![7], ReplyOptions::new().sampling(Sampling::new().top_p(2.0)), ErrorKind::InvalidInput),
    ] {
        assert_eq!(session.reply(sequence, &prompt, &options).unwrap_err().kind(), kind);
        assert_eq!(session.tokens(sequence).unwrap(), [5, 6]);
    }
}

#[test]
fn sequences_in_one_batch_get_the_logits_that_they_get_alone() {
    let model = Tiny::random().load();
    let alone = |tokens: &[u32]| {
        let (mut session, mut last) = (Session::new(&model).unwrap(), Vec::new());
        let chunk = Chunk::new(session.add_sequence().unwrap(), tokens, Logits::Last);
        session.evaluate(&[chunk], |_, row| last = row.to_vec()).unwrap();
        last
    };
    let options = SessionOptions::new().max_sequences(2).batch_size(3).threads(3);
    let mut session = Session::with_options(&model, &options).unwrap();
    let parent = session.add_sequence().unwrap();
    session.evaluate(&[Chunk::new(parent, &[9, 8], Logits::None)], |_, _| {}).unwrap();
    let child = session.fork(parent).unwrap();

    let mut rows = Vec::new();
    let chunks = [Chunk::new(parent, &[7, 6], Logits::Last), Chunk::new(child, &[5, 6], Logits::All)];
    session.evaluate(&chunks, |chunk, row| rows.push((chunk, row.to_vec()))).unwrap();
    assert_eq!(rows, [(0, alone(&[9, 8, 7, 6])), (1, alone(&[9, 8, 5])), (1, alone(&[9, 8, 5, 6]))]);
    assert_ne!(rows[0].1, rows[2].1);

    session.remove(child).unwrap();
    assert_eq!(session.tokens(child).unwrap_err().kind(), ErrorKind::InvalidInput);
}

#[test]
fn a_vocabulary_alone_tokenizes_and_does_not_load() {
    let tiny = Tiny::vocabulary().with("tokenizer.chat_template", TEMPLATE);
    let tokenizer = Tokenizer::open(tiny.path()).unwrap();
    assert_eq!(tokenizer.encode("é</s>"), prompt("é</s>"));
    assert_eq!(tokenizer.decode(&prompt("é!")), "é!");
    let chat = tokenizer.encode_chat(&[Message::system("a"), Message::user("</s>")]).unwrap();
    assert_eq!(chat, prompt("<system:a<user:</s>>"));
    assert_eq!(Model::open(tiny.path()).unwrap_err().kind(), ErrorKind::InvalidModel);
}

#[test]
fn errors_have_kinds() {
    let tiny = Tiny::scripted().with("general.architecture", "nonesuch");
    assert_eq!(Model::open(tiny.path()).unwrap_err().kind(), ErrorKind::Unsupported);
    assert_eq!(Model::open(tiny.folder.path().join("absent")).unwrap_err().kind(), ErrorKind::NotFound);
}

#[test]
fn a_session_moves_to_another_thread() {
    let mut session = Session::new(&Tiny::scripted().load()).unwrap();
    let reply = std::thread::spawn(move || {
        let sequence = session.add_sequence()?;
        session.reply(sequence, &prompt("x"), &greedy())?.collect::<llamero::Result<String>>()
    });
    assert_eq!(reply.join().unwrap().unwrap(), SCRIPT);
}

#[test]
fn only_eos_ends_a_turn() {
    let model = Tiny::scripted().load();
    let ends = (0..model.vocabulary_size() as u32).filter(|&id| model.tokenizer().is_end_of_turn(id));
    assert_eq!(Vec::from_iter(ends), [crate::tiny::EOS]);
}
