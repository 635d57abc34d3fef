//! Hidden states, and models that are not causal.

use std::sync::Arc;

use llamero_engine::{Chunk, Engine, Error, Logits, Options};
use llamero_tensor::Reference;

use crate::common::TINY;
use crate::common::toy::{FULL, Toy};

/// It has 100 positions.
fn encoder(context: usize, max_sequences: usize) -> Engine {
    let mut toy = Toy::new(&[FULL, FULL], &Reference::new());
    (toy.spec.is_causal, toy.spec.has_fixed_context) = (false, true);
    let options = Options { max_batch: 16, max_sequences, ..Options::new(context) };
    Engine::new(Arc::new(toy), Arc::new(Reference::new()), options).unwrap()
}

/// The hidden states of each text.
fn embed(engine: &mut Engine, texts: &[&[u32]]) -> Result<Vec<Vec<Vec<f32>>>, Error> {
    let chunk = |&tokens| Chunk { sequence: engine.add_sequence().unwrap(), tokens, logits: Logits::All };
    let (chunks, mut rows) = (Vec::from_iter(texts.iter().map(chunk)), vec![Vec::new(); texts.len()]);
    engine.embed(&chunks, |number, row| rows[number].push(row.to_vec())).map(|()| rows)
}

#[test]
fn every_token_sees_its_whole_text_and_no_other() {
    let texts = [70, 5, 90].map(|len| TINY.prompt(len as u64, len));
    let together = embed(&mut encoder(300, 3), &texts.each_ref().map(Vec::as_slice)).unwrap();
    for (text, rows) in texts.iter().zip(&together) {
        assert!(embed(&mut encoder(100, 1), &[text]).unwrap()[0] == *rows);
        // The toy knows no positions, so a text backwards has the same states backwards, unless a mask hides some.
        let backwards = embed(&mut encoder(100, 1), &[&Vec::from_iter(text.iter().copied().rev())]).unwrap();
        let pairs = backwards[0].iter().rev().flatten().zip(rows.iter().flatten());
        assert_eq!(pairs.filter(|(a, b)| (*a - *b).abs() < 1e-3).count(), text.len() * 32);
    }
}

#[test]
fn what_an_encoder_cannot_do_is_an_error() {
    let mut engine = encoder(1000, 2);
    assert_eq!((engine.options().context, engine.longest_sequence()), (200, 100));
    assert!(matches!(
        embed(&mut engine, &[&[1; 101]]),
        Err(Error::ContextFull { needed: 101, context: 100 })
    ));
    let chunks = [Chunk { sequence: engine.sequences()[0], tokens: &[1, 2], logits: Logits::Last }];
    assert!(matches!(engine.step(&chunks), Err(Error::NoLogits)));
    engine.embed(&chunks, |_, _| ()).unwrap();
    assert!(engine.embed(&chunks, |_, _| ()).unwrap_err().to_string().contains("none can be continued"));
}
