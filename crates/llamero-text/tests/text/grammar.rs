use llamero_text::Constraint::{self, Gbnf, JsonSchema, Lark, Regex};
use llamero_text::{Error, Grammars, Matcher, ReplyParser};
use serde_json::json;

use crate::fixtures::sentence_piece;
use crate::model::*;

const _: () = {
    const fn is_shared<T: Send + Sync>() {}
    const fn is_forked<T: Send + Clone>() {}
    is_shared::<Grammars>();
    is_forked::<Matcher>();
    is_forked::<ReplyParser>();
};

#[test]
fn every_end_is_allowed_exactly_when_the_text_is_complete() {
    let model = Model::new(Markers::Control);
    let (ends, [a, b]) = (model.tokenizer.end_of_generation(), ["a", "b"].map(|text| model.encode(text)[0]));
    assert!(ends.len() > 3);
    let mut matcher = model.compile(&Regex("ab?".into())).unwrap();
    assert_eq!(matcher.mask().unwrap().len(), (model.tokenizer.len() + PADDING).div_ceil(32));
    for refused in [b, ends[1], model.tokenizer.len() as u32, u32::MAX] {
        assert!(matcher.accept(refused).is_err());
    }
    matcher.accept(a).unwrap();
    let mut fork = matcher.clone();
    matcher.accept(b).unwrap();
    assert_eq!(allowed(&mut matcher), ends);
    let mut expected = [ends, &[b]].concat();
    expected.sort_unstable();
    assert_eq!(allowed(&mut fork), expected);
    fork.accept(ends[2]).unwrap();
    assert!(fork.accept(b).is_err());

    let any = allowed(&mut model.compile(&Lark("start: <[*]>".into())).unwrap());
    assert_eq!(any.len(), model.tokenizer.len() - ends.len());
}

#[test]
fn a_character_can_be_made_of_byte_tokens() {
    let tokenizer = sentence_piece();
    let grammars = Grammars::new(&tokenizer, tokenizer.len()).unwrap();
    let mut matcher = grammars.compile(&tokenizer, &Regex("🦙".into())).unwrap();
    let mut ids = Vec::new();
    while !matcher.allows(tokenizer.eos().unwrap()).unwrap() {
        ids.push(allowed(&mut matcher)[0]);
        matcher.accept(ids[ids.len() - 1]).unwrap();
    }
    assert_eq!((tokenizer.decode(&ids).as_str(), ids.len()), ("🦙", 4));
}

#[test]
fn constraints_accept_their_language() {
    let model = Model::new(Markers::Control);
    let padded = ["[1,#2]", "#[1]", "[1]#"].map(|text| text.replace('#', &" ".repeat(100)));
    let cases: [(Constraint, &[&str], &[&str]); 9] = [
        (
            JsonSchema(json!({"type": "array", "items": {"type": "integer"}})),
            &["[]", "[\n  1,\n  2\n]"],
            &["[1", "[1.5]", &padded[0], &padded[1], &padded[2]],
        ),
        (JsonSchema(json!(true)), &["null", r#"{"a": "\u00e9"}"#], &["nope", "\"<|im_start|>\""]),
        (Regex("a/[\\d\"]+\n".into()), &["a/1\"\n"], &["a/\n", "xa/1\n"]),
        (JsonSchema(json!({"type": "string", "format": "binary"})), &["\"a\""], &["1"]),
        (JsonSchema(json!({"type": "string", "format": "date"})), &["\"2024-02-29\""], &["\"a\""]),
        (
            JsonSchema(json!({"type": "integer", "minimum": i64::MIN, "maximum": i64::MAX})),
            &["-1234567890123456789"],
            &["9223372036854775808"],
        ),
        (JsonSchema(json!({"type": "number", "minimum": 0, "maximum": f64::MAX})), &["1.5"], &["-1"]),
        (Regex(String::new()), &[""], &["a"]),
        (Constraint::Either(vec![Regex("ab".into()), Regex("ac?".into())]), &["a", "ab", "ac"], &["abc"]),
    ];
    for (constraint, good, bad) in cases {
        let matcher = model.compile(&constraint).unwrap();
        good.iter().for_each(|text| assert!(model.accepts(&matcher, text), "{text:?}"));
        bad.iter().for_each(|text| assert!(!model.accepts(&matcher, text), "{text:?}"));
    }
}

#[test]
fn what_cannot_be_compiled_is_a_short_error() {
    let model = Model::new(Markers::Control);
    let constraints = [
        JsonSchema(json!("string")),
        JsonSchema(json!({"type": "colour"})),
        JsonSchema(json!({"$ref": "#/nowhere"})),
        JsonSchema(json!({"$ref": "#"})),
        JsonSchema(json!({"type": "integer", "minimum": 2, "maximum": 1})),
        JsonSchema(json!({"type": "array", "uniqueItems": true})),
        JsonSchema(json!({"type": ["é".repeat(200)], "enum": "é".repeat(200)})),
        Regex("(".into()),
        Regex("a(?=b)".into()),
        Regex("(".repeat(100_000)),
        Lark("start: missing".into()),
        Lark(format!("start: {}", "(".repeat(100_000))),
        Lark("a".repeat(3 << 20)),
        Constraint::Either(Vec::new()),
    ];
    for (index, constraint) in constraints.iter().enumerate() {
        let result = model.compile(constraint);
        assert!(
            matches!(&result, Err(Error::Constraint(text)) if (5..1000).contains(&text.len())),
            "{index}: {result:?}"
        );
    }
}

#[test]
fn long_chains_do_not_overflow_the_stack() {
    let model = Model::new(Markers::Control);
    let chain = |link: &str, end| {
        let rules: String =
            (0..5000).map(|n| format!("r{n} ::= {link}\n").replace('@', &format!("r{}", n + 1))).collect();
        Gbnf(format!("root ::= r0\n{rules}r5000 ::= {end}"))
    };
    for constraint in [chain("@", "\"a\""), chain("@", "\"a\" root?")] {
        assert!(model.accepts(&model.compile(&constraint).unwrap(), "a"));
    }
    // Written out, this has 2^5000 letters.
    let mut doubling = model.compile(&chain("@ @", "\"a\"")).unwrap();
    assert_eq!(["a", "z"].map(|text| doubling.allows(model.encode(text)[0]).unwrap()), [true, false]);
}
