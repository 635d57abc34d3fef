//! A real chat model, named by `LLAMERO_TEST_MODEL`: a path, or else a name on the hub.

use std::path::Path;

use llamero::{FinishReason, Message, Model, ReplyOptions, Sampling, Session, SessionOptions};

use crate::command::{Done, finish, gpu, llamero};

const QUESTION: &str = "What is the capital of France?";

fn model_name() -> String {
    std::env::var("LLAMERO_TEST_MODEL").unwrap_or_else(|_| panic!("LLAMERO_TEST_MODEL is not set"))
}

fn ask(flags: &str) -> Done {
    let (name, mut command) = (model_name(), llamero(&format!("run --temp 0 {flags}")));
    command.args([if Path::new(&name).exists() { "-m" } else { "-hf" }, &name, "-p", QUESTION]);
    finish(&mut command, b"").succeeded()
}

#[test]
#[ignore = "needs a chat model in LLAMERO_TEST_MODEL"]
fn the_binary_answers_paris_in_each_quantization() {
    for flags in ["", "--quant q8_0", "--quant q4_0"] {
        let done = ask(&format!("-n 32 {flags}"));
        assert!(done.stdout.contains("Paris"), "{flags}: {done:?}");
    }
}

#[test]
#[ignore = "needs a GPU, and a chat model in LLAMERO_TEST_MODEL"]
fn a_gpu_gives_the_answer_of_the_cpu() {
    let flags = "-n 7 -c 128 --quant q8_0";
    let (expected, done) = (ask(flags), ask(&format!("{flags} -dev {} -ngl all", gpu())));
    assert!(done.stdout.contains("Paris") && done.stdout == expected.stdout, "{done:?}");
    assert!(done.warnings().is_empty() && done.stderr.contains("offloaded"), "{done:?}");
}

#[test]
#[ignore = "needs a chat model in LLAMERO_TEST_MODEL"]
fn the_library_answers_paris_and_reuses_the_turn() {
    let name = model_name();
    let model = if Path::new(&name).exists() { Model::open(name) } else { Model::from_hub(&name) }.unwrap();
    let mut session = Session::with_options(&model, &SessionOptions::new().context(512)).unwrap();
    let sequence = session.add_sequence().unwrap();
    let options = ReplyOptions::new().sampling(Sampling::greedy()).max_tokens(200);

    let (mut messages, mut held) = (Vec::new(), 0);
    for (question, capital) in [(QUESTION, "Paris"), ("What is the capital of Italy?", "Rome")] {
        messages.push(Message::user(question));
        let prompt = model.tokenizer().encode_chat(&messages).unwrap();
        let mut reply = session.reply(sequence, &prompt, &options).unwrap();
        let answer = reply.by_ref().collect::<Result<String, _>>().unwrap();
        assert!(answer.contains(capital), "{answer}");
        assert_eq!(
            (reply.finish_reason(), reply.stats().reused_tokens),
            (Some(&FinishReason::EndOfTurn), held)
        );
        held = session.tokens(sequence).unwrap().len();
        messages.push(Message::assistant(answer));
    }
}
