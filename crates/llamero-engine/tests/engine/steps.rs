//! Batches, what they cost a device, and what a refused or failed one leaves.

use std::sync::Arc;

use llamero_cpu::Isa;
use llamero_engine::{Chunk, Engine, Error, Logits, Options, SequenceId};
use llamero_tensor::mock::{Call, Mock};
use llamero_tensor::{DType, Reference};

use crate::common::{TINY, feed, load, start};
use crate::support::{
    HEADS, ROW, cpu, everything, file_of, header, noise_file, options, reference, seal, section, start_from,
};

fn chunk(sequence: SequenceId, tokens: &[u32]) -> Chunk<'_> {
    Chunk { sequence, tokens, logits: Logits::Last }
}

#[test]
fn rows_come_in_order_with_their_chunks() {
    let (mut engine, prompts) = (reference(400, 4), [70, 0, 90, 3].map(|len| TINY.prompt(len as u64, len)));
    let wanted = [Logits::Last, Logits::Last, Logits::None, Logits::All];
    let (mut chunks, mut expected, mut rows) = (Vec::new(), Vec::new(), Vec::new());
    for (number, (tokens, logits)) in prompts.iter().zip(wanted).enumerate() {
        chunks.push(Chunk { sequence: engine.add_sequence().unwrap(), tokens, logits });
        let mut alone = reference(100, 1);
        let sequence = alone.add_sequence().unwrap();
        let all: Vec<_> =
            tokens.iter().map(|&token| feed(&mut alone, sequence, &[token], Logits::Last)).collect();
        expected.extend(all.into_iter().skip([69, 0, 90, 0][number]).map(|row| (number, row)));
    }
    engine
        .evaluate(&chunks, |number, row| rows.push((number, row.iter().map(|x| x.to_bits()).collect())))
        .unwrap();
    assert_eq!((rows.len(), rows), (4, expected));
}

#[test]
fn a_fork_and_its_parent_advance_with_one_spare_page() {
    let mut engine = reference(64, 2);
    let parent = start(&mut engine, &TINY.prompt(0, 40));
    let fork = engine.fork(parent).unwrap();
    assert_eq!(engine.free_pages(), 1);
    engine.step(&[chunk(parent, &[1]), chunk(fork, &[2])]).unwrap();
    assert_eq!(engine.free_pages(), 0);
}

#[test]
fn steady_decoding_allocates_and_compiles_nothing() {
    let mock = Mock::new();
    let mut engine = TINY.engine(mock.clone(), options(300, 3));
    mock.take_counts();
    let sequences = [70, 5, 33].map(|len| start(&mut engine, &TINY.prompt(0, len)));
    let batch = sequences.map(|sequence| chunk(sequence, &[7]));
    engine.step(&batch).unwrap();
    assert_eq!(mock.take_counts().allocations, 0, "memory was not reserved at the start");

    // Each sequence crosses into a new page on the way.
    for _ in 0..40 {
        engine.step(&batch).unwrap();
    }
    let counts = mock.take_counts();
    assert_eq!((counts.allocations, counts.compiles, counts.runs), (0, 0, 40));
    assert_eq!(counts.transfers(), 2 * 40, "a step needs one batch in and one out");
}

#[test]
fn refusals_change_nothing() {
    let mut engine = reference(96, 3);
    let gone = engine.add_sequence().unwrap();
    engine.remove(gone).unwrap();
    let [a, b, _] = [70, 20, 1].map(|len| start(&mut engine, &TINY.prompt(1, len)));
    let (before, long) = (everything(&engine), [1; 65]);
    let cases: [(&[Chunk<'_>], &str); 7] = [
        (&[], "a step takes 1 to 64 tokens, not 0"),
        (&[chunk(b, &long)], "a step takes 1 to 64 tokens, not 65"),
        (&[chunk(b, &[1]), chunk(a, &long[..27])], "97 tokens do not fit in a context of 96"),
        (
            &[chunk(a, &[1]), chunk(b, &long[..13])],
            "the cache is full: 1 more pages are needed and 0 are free",
        ),
        (&[chunk(a, &[1]), chunk(b, &[1, 50])], "token 50 is outside the vocabulary of 50"),
        (&[chunk(a, &[1]), chunk(a, &[1])], "a batch names one sequence twice"),
        (&[chunk(a, &[1]), chunk(gone, &[1])], "the sequence does not exist"),
    ];
    for (batch, message) in cases {
        assert_eq!(engine.step(batch).unwrap_err().to_string(), message);
        assert!(everything(&engine) == before, "{message}");
    }
    assert!(matches!(engine.fork(a), Err(Error::TooManySequences(3))));
    assert!(matches!(engine.rewind(gone, 0), Err(Error::UnknownSequence)));
    assert!(everything(&engine) == before);
}

#[test]
fn a_device_failure_at_any_call_changes_no_sequence() {
    let (mock, added) = (Mock::new(), TINY.prompt(3, 75));
    for call in [Call::Copy, Call::Compile, Call::Run, Call::Download] {
        for after in 0.. {
            let mut engine = TINY.engine(mock.clone(), options(320, 2));
            let parent = start(&mut engine, &TINY.prompt(2, 45));
            let fork = engine.fork(parent).unwrap();
            engine.rewind(fork, 37).unwrap();
            let each = |engine: &Engine| [parent, fork].map(|id| file_of(engine, &[id]));
            let (before, free) = (each(&engine), engine.free_pages());

            mock.fail(call, after);
            let result = engine.evaluate(&[chunk(fork, &[1, 2]), chunk(parent, &added)], |_, _| ());
            mock.cancel_failures();
            if result.is_ok() {
                assert!(after > 0, "{call:?} never failed");
                break;
            }
            assert!(each(&engine) == before, "{call:?} after {after}");
            engine.remove(fork).unwrap();
            assert_eq!(engine.free_pages(), free, "{call:?} after {after} leaked a page");
        }
    }
}

#[test]
fn logits_that_are_not_finite_are_an_error() {
    let mut engine = reference(64, 1);
    // One random f16 in 32 is infinite or not a number.
    let sequence = start_from(&mut engine, &noise_file(0, 32));
    let before = everything(&engine);
    assert!(matches!(engine.step(&[chunk(sequence, &[1])]), Err(Error::NotFinite)));
    assert!(everything(&engine) == before);
}

#[test]
fn what_a_page_held_before_changes_no_bit() {
    let not_numbers = seal(&header(&[section(b"SEQN", &[0, 0], &[0; 320])]), &vec![0xff; HEADS * 320 * ROW]);
    for isa in Isa::available() {
        let [mut clean, mut used] = [(); 2].map(|()| TINY.engine(cpu(isa), options(320, 1)));
        let (fresh, reused) = (clean.add_sequence().unwrap(), start_from(&mut used, &not_numbers));
        used.rewind(reused, 0).unwrap();
        for len in (1..=20).chain([64]) {
            let tokens = TINY.prompt(len as u64, len);
            let expected = feed(&mut clean, fresh, &tokens, Logits::All);
            assert!(feed(&mut used, reused, &tokens, Logits::All) == expected, "{isa}, {len} tokens");
        }
    }
}

#[test]
fn senseless_options_are_refused() {
    let model = load(&TINY.checkpoint(), &Reference::new());
    for (options, message) in [
        (Options::new(0), "the context must be"),
        (Options::new(usize::MAX), "the context must be"),
        (Options { max_batch: 0, ..Options::new(8) }, "the batch size must be"),
        (options(8, 0), "the number of sequences must be"),
        (
            Options { max_sequences: 4096, max_batch: 4096, ..Options::new(1 << 26) },
            "4096 sequences are too many",
        ),
        (Options { key_type: DType::Q4K, ..Options::new(8) }, "heads of 32 values cannot be stored as q4_K"),
        (Options { value_type: DType::I8, ..Options::new(8) }, "keys and values cannot be stored as i8"),
    ] {
        let error = Engine::new(model.clone(), Arc::new(Reference::new()), options).err().unwrap();
        assert!(error.to_string().starts_with(message), "{error}");
    }
}
