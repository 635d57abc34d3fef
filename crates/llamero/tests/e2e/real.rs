//! A real chat model, named by `LLAMERO_TEST_MODEL`: a path, or else a name on the hub.

use std::path::Path;

use llamero::{FinishReason, Message, Model, ReplyOptions, Sampling, Session, SessionOptions};

use crate::command::{finish, llamero};

const QUESTION: &str = "What is the capital of France?";

fn model_name() -> String {
    std::env::var("LLAMERO_TEST_MODEL").unwrap_or_else(|_| panic!("LLAMERO_TEST_MODEL is not set"))
}

#[test]
#[ignore = "needs a chat model in LLAMERO_TEST_MODEL"]
fn the_binary_answers_paris_in_each_quantization() {
    let name = model_name();
    for flags in ["", "--quant q8_0", "--quant q4_0"] {
        let mut command = llamero(&format!("run -n 32 --temp 0 {flags}"));
        command.args([if Path::new(&name).exists() { "-m" } else { "-hf" }, &name, "-p", QUESTION]);
        let done = finish(&mut command, b"").succeeded();
        assert!(done.stdout.contains("Paris"), "{flags}: {done:?}");
    }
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
