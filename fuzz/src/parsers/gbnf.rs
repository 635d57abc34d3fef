//! Grammars in GBNF.

use std::sync::LazyLock;

use llamero_text::{Constraint, Grammars};

use crate::Verdict;
use crate::fixtures::TOKENIZERS;

const STEPS: usize = 8;

static GRAMMARS: LazyLock<Grammars> =
    LazyLock::new(|| Grammars::new(&TOKENIZERS[1], TOKENIZERS[1].len()).unwrap());

/// Generates a few tokens under the grammar. One that the mask holds must be accepted.
pub fn check(input: &[u8]) -> Verdict {
    let mut matcher =
        GRAMMARS.compile(&TOKENIZERS[1], &Constraint::Gbnf(str::from_utf8(input)?.to_owned()))?;
    let mut rng = fastrand::Rng::with_seed(input.len() as u64);
    for _ in 0..STEPS {
        let mask = matcher.mask()?;
        let allowed = (0..mask.len() as u32 * 32).filter(|id| mask[*id as usize / 32] >> (id % 32) & 1 == 1);
        let token = rng.choice(Vec::from_iter(allowed)).unwrap();
        if let Err(refusal) = matcher.accept(token) {
            // The parser may still run out of its budget.
            assert!(!refusal.to_string().contains("does not allow"), "{refusal}");
            return Err(refusal.into());
        }
    }
    Ok(())
}

/// Together they have all of the syntax.
pub fn seeds() -> Vec<Vec<u8>> {
    let grammars = [
        r#"root ::= "yes" | "no" | "é\n\x41\u00e9\U0001F999""#,
        "root ::= item{1,3} # a list\r\nitem ::= \"- \" [^\\r\\n\\]-]+ \"\\n\"\r\n",
        "root ::= sum\nsum ::= term ([-+] term)*\nterm ::= [0-9]{2,} | \"(\" sum \")\"\n  | name-1?\nname-1 ::= [a-zα-ω]",
        r#"root ::= <think> !</think>* </think> .{4} <[65]>"#,
        "root ::= ( \"a\" |\n ) +? root | \"\"",
    ];
    grammars.map(Vec::from).into()
}
