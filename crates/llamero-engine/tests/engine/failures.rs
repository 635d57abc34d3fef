//! A restore that fails leaves every sequence as it was.

use std::any::Any;
use std::sync::{Arc, Mutex};

use llamero_engine::{Engine, Error, Logits, Options, SavedState};
use llamero_tensor::backend::{Bindings, Node, Program, Region, host_buffer_type};
use llamero_tensor::mock::{Call, Mock};
use llamero_tensor::{Backend, BufferType, DType, Device, ErrorKind, Reference, Result};

use crate::common::{TINY, Tiny, feed, start};
use crate::support::*;

/// Memory whose uploads can break off after some bytes, and keep doing so. The mock's failures move nothing.
#[derive(Default)]
struct Brittle {
    bytes_left: Mutex<Option<usize>>,
}

impl BufferType for Brittle {
    fn name(&self) -> &str {
        "Brittle"
    }

    fn alignment(&self) -> usize {
        64
    }

    fn allocate(&self, size: usize) -> Result<Box<dyn Any + Send + Sync>> {
        host_buffer_type().allocate(size)
    }

    fn upload(&self, regions: &[Region<'_>], host: &[u8]) -> Result<()> {
        let mut left = self.bytes_left.lock().unwrap();
        for region in regions {
            if *left == Some(0) {
                break;
            }
            host_buffer_type().upload(&[*region], host)?;
            *left = left.map(|left| left.saturating_sub(region.span.len * region.span.rows));
        }
        match *left {
            Some(0) => Err(llamero_tensor::Error::new(ErrorKind::Device, "the upload broke off")),
            _ => Ok(()),
        }
    }

    fn download(&self, regions: &[Region<'_>], host: &mut [u8]) -> Result<()> {
        host_buffer_type().download(regions, host)
    }
}

struct BrittleDevice(Reference, Arc<Brittle>);

impl Backend for BrittleDevice {
    fn device(&self) -> &Device {
        self.0.device()
    }

    fn buffer_type(&self) -> Arc<dyn BufferType> {
        self.1.clone()
    }

    fn supports(&self, _: &Node) -> bool {
        true
    }

    fn compile(&self, steps: &[&[Node]], bindings: &Bindings) -> Result<Box<dyn Program>> {
        Reference::interpret(steps, bindings)
    }
}

fn brittle(context: usize) -> (Engine, Arc<Brittle>) {
    let memory = Arc::new(Brittle::default());
    (TINY.engine(Arc::new(BrittleDevice(Reference::new(), memory.clone())), options(context, 1)), memory)
}

#[test]
fn a_device_that_breaks_half_way_through_a_full_cache() {
    // The longer state takes three blocks of a file, and its backup goes to a temporary file.
    for (medium, len) in MEDIA.into_iter().flat_map(|medium| [(medium, 96), (medium, 20_000)]) {
        let (folder, mut state) = (tempfile::tempdir().unwrap(), SavedState::default());
        let (mut engine, memory) = brittle(len);
        let other = start_from(&mut engine, &noise_file(1, len));
        medium.save(&engine, &[other], folder.path(), &mut state);
        engine.remove(other).unwrap();
        let sequence = start_from(&mut engine, &noise_file(2, len));
        let before = everything(&engine);
        assert_eq!(engine.free_pages(), 0);

        *memory.bytes_left.lock().unwrap() = Some(state.bytes() * 2 / 3);
        for _ in 0..2 {
            assert!(matches!(engine.restore(FINGERPRINT, &state, 0, None, sequence), Err(Error::Tensor(_))));
        }
        *memory.bytes_left.lock().unwrap() = None;
        assert!(everything(&engine) == before, "{medium:?}, {len} tokens");

        engine.restore(FINGERPRINT, &state, 0, None, sequence).unwrap();
        assert!(file_of(&engine, &[sequence]) == noise_file(1, len), "{medium:?}, {len} tokens");
    }
}

#[test]
fn the_step_after_a_broken_restore_sees_the_old_state() {
    let ((mut engine, memory), folder) = (brittle(64), tempfile::tempdir().unwrap());
    let sequence = start(&mut engine, &TINY.prompt(0, 50));
    let expected = feed(&mut engine, sequence, &[1], Logits::Last);
    engine.rewind(sequence, 50).unwrap();

    let state = open(&folder.path().join("state"), &noise_file(0, 60)).unwrap();
    *memory.bytes_left.lock().unwrap() = Some(state.bytes() * 2 / 3);
    assert!(engine.restore_all(FINGERPRINT, &state).is_err());
    *memory.bytes_left.lock().unwrap() = None;
    assert_eq!(feed(&mut engine, sequence, &[1], Logits::Last), expected);
}

#[test]
fn damage_in_a_late_block_is_undone() {
    let (mut engine, folder, mut file) =
        (reference(20_000, 1), tempfile::tempdir().unwrap(), noise_file(1, 20_000));
    let sequence = start_from(&mut engine, &noise_file(2, 15_000));
    let before = everything(&engine);
    file[2 * BLOCK + 500_000] ^= 1;
    let state = open(&folder.path().join("state"), &file).unwrap();
    let error = engine.restore(FINGERPRINT, &state, 0, None, sequence).unwrap_err();
    assert!(error.to_string().ends_with("state: the state file is damaged: a checksum is wrong"), "{error}");
    assert!(everything(&engine) == before);
}

#[test]
fn foreign_state_is_refused() {
    let same = options(64, 1);
    let other_weights = Tiny { seed: 2, ..TINY };
    let fingerprint = |tiny: Tiny| tiny.checkpoint().fingerprint().unwrap();
    for medium in MEDIA {
        let (folder, mut state, mut source) =
            (tempfile::tempdir().unwrap(), SavedState::default(), reference(64, 1));
        let saved = start(&mut source, &[1, 2, 3]);
        medium.save(&source, &[saved], folder.path(), &mut state);
        for (tiny, options, fingerprint, message) in [
            (other_weights, same, fingerprint(other_weights), "is from another model"),
            (Tiny { kv_heads: 1, ..TINY }, same, FINGERPRINT, "is from another model"),
            (Tiny { layers: 3, ..TINY }, same, FINGERPRINT, "is from another model"),
            (
                TINY,
                Options { value_type: DType::BF16, ..same },
                FINGERPRINT,
                "has f16 keys and f16 values, but the cache has f16 and bf16",
            ),
        ] {
            let mut engine = tiny.engine(Arc::new(Reference::new()), options);
            start(&mut engine, &[4, 5]);
            let before = everything(&engine);
            let error = engine.restore_all(fingerprint, &state).unwrap_err();
            assert_eq!(error.to_string(), format!("the saved state {message}"));
            assert!(everything(&engine) == before);
        }
    }
}

#[test]
fn state_that_has_no_room_is_refused() {
    let (mut source, mut state) = (reference(300, 3), SavedState::default());
    let saved = [100, 90, 0].map(|len| start_from(&mut source, &noise_file(0, len)));
    source.save(FINGERPRINT, &saved, &mut state).unwrap();

    let mut engine = reference(96, 2);
    let [_, target] = [60, 10].map(|len| start_from(&mut engine, &noise_file(1, len)));
    let before = everything(&engine);
    let mut restore = |state, index, limit| engine.restore(FINGERPRINT, state, index, limit, target);
    assert!(matches!(restore(&state, 0, None), Err(Error::ContextFull { needed: 100, context: 96 })));
    assert!(matches!(restore(&state, 1, None), Err(Error::CacheFull { needed: 3, free: 2 })));
    assert!(matches!(restore(&state, 3, None), Err(Error::Invalid(_))));
    assert!(matches!(restore(&SavedState::default(), 0, None), Err(Error::Invalid(_))));
    assert!(matches!(engine.restore_all(FINGERPRINT, &state), Err(Error::TooManySequences(2))));
    assert!(everything(&engine) == before);
    assert_eq!(engine.restore(FINGERPRINT, &state, 0, Some(64), target).unwrap(), 64);
}

#[test]
fn a_failed_save_leaves_nothing_to_restore() {
    let (mock, mut state) = (Mock::new(), SavedState::default());
    let mut engine = TINY.engine(mock.clone(), options(64, 1));
    let sequence = start(&mut engine, &[1, 2, 3]);
    for call in [Call::Download, Call::Allocate, Call::Copy] {
        engine.save(FINGERPRINT, &[sequence], &mut state).unwrap();
        mock.fail(call, 0);
        let save = if call == Call::Download { Engine::save } else { Engine::snapshot };
        assert!(save(&engine, FINGERPRINT, &[sequence], &mut state).is_err());
        assert!(matches!(engine.restore_all(FINGERPRINT, &state), Err(Error::Invalid(_))));
    }
}
