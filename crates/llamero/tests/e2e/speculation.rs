//! Speculative decoding, which must change nothing but the number of passes.

use llamero::{
    FinishReason, Model, ReplyOptions, ReplyStats, Sampling, Session, SessionOptions, Speculation,
};

use crate::families::families;
use crate::tiny::Tiny;

/// Two turns in one sequence, so that the second depends on the state that the first left.
fn converse(
    model: &Model,
    speculation: &Speculation,
    options: &ReplyOptions,
) -> (Vec<(String, FinishReason)>, ReplyStats) {
    let mut session =
        Session::with_options(model, &SessionOptions::new().context(200).batch_size(5)).unwrap();
    session.speculate(speculation).unwrap();
    let (sequence, mut prompt) =
        (session.add_sequence().unwrap(), Vec::from_iter((0..30).map(|i| 4 + i % 7)));
    let (mut turns, mut total) = (Vec::new(), ReplyStats::default());
    for options in [options.clone().max_tokens(70), options.clone()] {
        let mut reply = session.reply(sequence, &prompt, &options).unwrap();
        let text = reply.by_ref().collect::<Result<String, _>>().unwrap();
        turns.push((text, reply.finish_reason().unwrap().clone()));
        assert_eq!(reply.stats().generated_evaluated + 1, reply.tokens().len());
        total.guessed_tokens += reply.stats().guessed_tokens;
        total.accepted_tokens += reply.stats().accepted_tokens;
        prompt.extend(reply.tokens().iter().chain(&[9]));
    }
    (turns, total)
}

#[test]
fn guesses_change_no_reply_whatever_the_state_and_the_sampling() {
    let open = |name: &str| Model::open(families().join(name)).unwrap();
    let sampled = Sampling::new().seed(3).temperature(0.4).repeat_penalty(1.1);
    for (name, stranger) in [("qwen3", "qwen35"), ("gemma3", "qwen3"), ("qwen35", "gemma3")] {
        let (model, eager) = (open(name), Speculation::new().min_probability(0.0));
        let (mut guessed, mut accepted) = (0, 0);
        for options in [
            ReplyOptions::new().sampling(Sampling::greedy()).ignore_end_of_turn(true),
            ReplyOptions::new().sampling(sampled.clone()).ignore_end_of_turn(true),
            ReplyOptions::new().sampling(sampled.clone()).stop("t17"),
        ] {
            let (plain, stats) = converse(&model, &Speculation::new(), &options);
            assert_eq!(stats.guessed_tokens, 0);
            for speculation in [
                Speculation::new().lookup(true),
                eager.clone().draft_model(&model).max_guesses(32),
                eager.clone().draft_model(&open(stranger)).lookup(true).max_guesses(3),
            ] {
                let (turns, stats) = converse(&model, &speculation, &options);
                assert_eq!(turns, plain, "{name}, {options:?}, {speculation:?}");
                (guessed, accepted) = (guessed + stats.guessed_tokens, accepted + stats.accepted_tokens);
            }
        }
        assert!(accepted > 50 && guessed > accepted + 50, "{name}: {accepted} of {guessed}");
    }
}

#[test]
fn a_model_that_drafts_for_itself_is_always_right() {
    let tiny = Tiny::random();
    std::fs::copy(tiny.path(), tiny.folder.path().join("draft.gguf")).unwrap();
    let run = "run -p abc -n 17 --temp 0 --ignore-eos";
    let done = tiny.ok(&format!("{run} -md draft.gguf --draft-p-min 0"));
    // The prompt gives one token, and two passes of seven guesses give the rest.
    assert!(done.stderr.contains("14 of 14 guesses"), "{done:?}");
    assert_eq!(done.stdout, tiny.ok(run).stdout);
}

#[test]
fn a_bad_draft_is_explained() {
    let (tiny, mut command) = (Tiny::random(), crate::command::llamero("run -p x -md"));
    command.arg(families().join("qwen3")).arg("-m").arg(tiny.path());
    crate::command::finish(&mut command, b"").failed(1, "another vocabulary");
    for (flags, cause) in
        [("--draft-max 33", "at most 32"), ("--draft-p-min 2", "between 0 and 1"), ("-md absent", "absent")]
    {
        crate::command::finish(&mut tiny.command(&format!("run -p x {flags}")), b"").failed(1, cause);
    }
}
