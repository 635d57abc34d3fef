use std::collections::BTreeSet;

use llamero_text::Constraint::Gbnf;

use crate::model::*;

const LONGEST: usize = 5;

/// The words of a language that are at most [`LONGEST`] long.
type Words = BTreeSet<String>;

enum Node {
    Leaf(&'static str, &'static [&'static str]),
    Rule(usize),
    Both(Box<[Node; 2]>),
    Either(Box<[Node; 2]>),
    Repeat(Box<Node>, &'static str, usize, usize),
}

impl Node {
    fn random(rng: &mut fastrand::Rng, depth: usize) -> Self {
        let leaves: [(_, &[_]); 6] = [
            ("\"a\"", &["a"]),
            ("\"b\"", &["b"]),
            ("\"ab\"", &["ab"]),
            ("\"aab\"", &["aab"]),
            ("[a-b]", &["a", "b"]),
            ("\"\"", &[""]),
        ];
        let repeats = [("*", 0, 9), ("+", 1, 9), ("?", 0, 1), ("{2}", 2, 2), ("{2,}", 2, 9), ("{0,2}", 0, 2)];
        let (leaf, repeat) = (rng.choice(leaves).unwrap(), rng.choice(repeats).unwrap());
        let kind = rng.u8(..if depth == 0 { 3 } else { 10 });
        let rule = rng.usize(..2);
        let mut inner = || Self::random(rng, depth - 1);
        match kind {
            0 | 1 => Self::Leaf(leaf.0, leaf.1),
            2 => Self::Rule(rule),
            3..6 => Self::Both([inner(), inner()].into()),
            6 | 7 => Self::Either([inner(), inner()].into()),
            _ => Self::Repeat(inner().into(), repeat.0, repeat.1, repeat.2),
        }
    }

    fn source(&self) -> String {
        match self {
            Self::Leaf(source, _) => source.to_string(),
            Self::Rule(index) => ["root", "other"][*index].into(),
            Self::Both(pair) => format!("{} {}", pair[0].source(), pair[1].source()),
            Self::Either(pair) => format!("({} | {})", pair[0].source(), pair[1].source()),
            Self::Repeat(inner, operator, ..) => format!("({}){operator}", inner.source()),
        }
    }

    /// By the definition of a context-free language.
    fn words(&self, rules: &[Words; 2]) -> Words {
        let join = |left: &Words, right: &Words| -> Words {
            let pairs = left.iter().flat_map(|a| right.iter().map(move |b| format!("{a}{b}")));
            pairs.filter(|word| word.len() <= LONGEST).collect()
        };
        match self {
            Self::Leaf(_, words) => words.iter().map(|word| word.to_string()).collect(),
            Self::Rule(index) => rules[*index].clone(),
            Self::Both(pair) => join(&pair[0].words(rules), &pair[1].words(rules)),
            Self::Either(pair) => &pair[0].words(rules) | &pair[1].words(rules),
            Self::Repeat(inner, _, least, most) => {
                let once = inner.words(rules);
                let powers =
                    std::iter::successors(Some(Words::from([String::new()])), |last| Some(join(last, &once)));
                powers.take(most + 1).skip(*least).flatten().collect()
            }
        }
    }
}

#[test]
fn random_grammars_accept_exactly_their_language() {
    let model = Model::new(Markers::Control);
    let everything =
        Node::Repeat(Node::Leaf("", &["a", "b"]).into(), "", 0, LONGEST).words(&Default::default());
    let (mut rng, mut count) = (fastrand::Rng::with_seed(4), 0);
    while count < 150 {
        let nodes = [Node::random(&mut rng, 3), Node::random(&mut rng, 2)];
        let mut words: [Words; 2] = Default::default();
        while let next = nodes.each_ref().map(|node| node.words(&words))
            && next != words
        {
            words = next;
        }
        if words.iter().any(Words::is_empty) {
            continue;
        }
        let source = format!("root ::= {}\nother ::= {}", nodes[0].source(), nodes[1].source());
        let matcher = model.compile(&Gbnf(source.clone())).expect(&source);
        for word in &everything {
            assert_eq!(model.accepts(&matcher, word), words[0].contains(word), "{word:?} in {source}");
        }
        count += 1;
    }
}

#[test]
fn reads_all_of_the_syntax() {
    let model = Model::new(Markers::Control);
    let by_id = format!("root ::= <[{}]> (!<think> \"a\" | </think> \"b\")", model.encode("x")[0]);
    let cases: [(&str, &[&str], &[&str]); 10] = [
        (r#"root ::= [a-z]+ "s""#, &["cats"], &["s", "cat"]),
        (r#"root ::= "\x41\u00e9\U0001F999\t\r\n\\\"\[\]#" "\x7f""#, &["Aé🦙\t\r\n\\\"[]#\x7f"], &["A"]),
        (r#"root ::= [^a-c\]\n] [+-] [/^&&~]"#, &["é-/", "d+&"], &["b+/", "]+/", "d,/"]),
        ("root ::= . .", &["\n🦙"], &["a", "abc"]),
        ("root ::= \"ab\"{ 1 , 2 } \"c\"{0} \"d\"{2}?", &["ab", "ababdd"], &["ababab", "abc", "abd"]),
        (
            "# c\r\nroot ::= # c\r\n  a-1 | # c\r\n ( \"x\" # c\n \"y\" )\r\n\r\na-1 ::= | \"z\"",
            &["", "z", "xy"],
            &["x"],
        ),
        ("root ::= \"a\"\n | \"b\"\n", &["a", "b"], &[""]),
        (r#"root ::= "(" root* ")" | [é-ë]"#, &["(()ê(é))"], &["(()", "e"]),
        ("root ::= <think> !</think>* </think> \"a\"", &["<think>b c</think>a"], &["<think>ba", "a"]),
        (&by_id, &["x</think>a", "x</think>b", "x1a"], &["x<think>a", "x1b"]),
    ];
    for (source, good, bad) in cases {
        let matcher = model.compile(&Gbnf(source.into())).expect(source);
        good.iter().for_each(|text| assert!(model.accepts(&matcher, text), "{text:?} in {source}"));
        bad.iter().for_each(|text| assert!(!model.accepts(&matcher, text), "{text:?} in {source}"));
    }
}

#[test]
fn an_error_gives_the_line() {
    let model = Model::new(Markers::Control);
    let deep = "(".repeat(100_000);
    let cases = [
        ("missing", "`missing` is not defined"),
        ("\"a\n\n", "never closed"),
        ("[z-a]", "is empty"),
        ("\"\\q\"", "backslash"),
        ("\"\\ud800\"", "hex digits"),
        ("\"\\xé\"", "hex digits"),
        ("\"a\"{3,2}", "below"),
        ("\"a\"{99999999999}", "exceed"),
        ("(\"a\"", "expected `)`"),
        ("* \"a\"", "unexpected '*'"),
        ("<[999999]>", "not a token"),
        ("<no such>", "not a token"),
        (&deep, "nested"),
    ];
    for (body, expected) in cases {
        let message = model.compile(&Gbnf(format!("# c\nroot ::= {body}"))).unwrap_err().to_string();
        assert!(message.contains("line 2 ") && message.contains(expected), "{message}");
    }
    assert!(model.compile(&Gbnf("a ::= \"a\"".into())).unwrap_err().to_string().contains("`root`"));
}
