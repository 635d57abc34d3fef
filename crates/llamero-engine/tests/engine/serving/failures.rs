//! One job's failure is its own. A device's is everyone's.

use llamero_engine::serving::SlotAction;
use llamero_models::{Model, Pass, Pooling, Spec};
use llamero_tensor::mock::{Call, Mock};
use llamero_tensor::{Backend, DType, Result, Tensor};

use super::client::{Request, embedding, reply};
use super::rig::{DENSE, KINDS, Rig, cpu, in_memory};
use crate::common::toy::Toy;
use crate::common::{TINY, words};
use crate::support::{FINGERPRINT, options};

/// The token that [`Overflowing`] cannot take.
const FATAL: u32 = 1;

struct Overflowing {
    toy: Toy,
    /// What each token adds to its own hidden state.
    excess: Tensor,
}

impl Overflowing {
    fn new(toy: Toy, backend: &dyn Backend) -> Self {
        let shape = [toy.spec.width, TINY.vocabulary];
        let mut values = vec![0.0; shape[0] * shape[1]];
        values[FATAL as usize * shape[0]] = f32::INFINITY;
        let bytes = Vec::from_iter(values.into_iter().flat_map(f32::to_le_bytes));
        Self { toy, excess: Tensor::weight(backend, DType::F32, &shape, bytes).unwrap() }
    }
}

impl Model for Overflowing {
    fn spec(&self) -> &Spec {
        self.toy.spec()
    }

    fn hidden(&self, pass: &mut Pass) -> Result<Tensor> {
        self.toy.hidden(pass)?.add(&self.excess.get_rows(&pass.tokens)?.get_rows(&pass.wanted)?)
    }

    fn logits(&self, hidden: &Tensor) -> Result<Tensor> {
        self.toy.logits(hidden)
    }
}

#[test]
fn bad_input_fails_at_once_and_alone() {
    let mut rig = Rig::new(DENSE, 128, 2);
    let neighbour = rig.submit(reply(&[4, 5], 10));
    rig.tick(2);
    for (request, cause) in [
        (reply(&[4; 129], 1), "the prompt has 129 tokens, but the context holds only 128"),
        (embedding(&[4; 129], None), "the prompt has 129 tokens, but the context holds only 128"),
        (reply(&[], 1), "the prompt is empty"),
        (embedding(&[], Some(Pooling::Last)), "the prompt is empty"),
        (reply(&[4, 50], 1), "token 50 is outside the vocabulary of 50"),
        (reply(&[4], 1).in_slot(2), "there is no slot 2: they go up to 1"),
    ] {
        assert_eq!(rig.submit(request).failure(), cause);
    }
    assert!(rig.command(2, SlotAction::Erase).unwrap_err().to_string().contains("no slot 2"));
    rig.check(&neighbour);
}

#[test]
fn a_grammar_that_cannot_go_on_fails_only_its_job() {
    let mut rig = Rig::new(DENSE, 128, 3);
    let mut doomed = Request { regex: Some("BBA"), ..reply(&[4], 10) };
    doomed.sampling.logit_bias.push((words::FIRST, f32::NEG_INFINITY));
    let doomed = rig.submit(doomed);
    let [_, bound] = rig.run_all([reply(&[5], 10), Request { regex: Some("BBA"), ..reply(&[4], 10) }]);
    assert_eq!((doomed.tokens(), doomed.failure()), (vec![4, 4], "every token is ruled out".to_owned()));
    assert_eq!(bound.tokens(), [4, 4, 3, words::END]);
    rig.check_no_page_leaks();
}

#[test]
fn a_prompt_that_overflows_fails_only_its_job() {
    for layers in KINDS {
        let backend = cpu();
        let model = Overflowing::new(Toy::new(layers, &*backend), &*backend);
        let mut rig = Rig::of(model, backend, options(256, 6), FINGERPRINT, &in_memory(0));
        let mut stream = reply(&[4, 5], 30);
        stream.sampling.logit_bias.push((FATAL, f32::NEG_INFINITY));
        let stream = rig.submit(stream);
        rig.tick(3);
        let doomed = [reply(&[6, FATAL], 5), embedding(&[FATAL, 7], None)].map(|request| rig.submit(request));
        rig.run_all([reply(&[8, 9], 1), embedding(&[10, 11], None)]);
        rig.check(&stream);
        assert!(doomed.iter().all(|client| client.failure().contains("not finite")));
        assert_eq!(rig.status().failure, None);
        rig.check_no_page_leaks();
    }
}

#[test]
fn a_lost_device_fails_every_job_and_all_that_follow() {
    for call in [Call::Run, Call::Upload, Call::Download] {
        let mock = Mock::new();
        let mut rig =
            Rig::of(Toy::new(DENSE, &*mock), mock.clone(), options(512, 2), FINGERPRINT, &in_memory(0));
        let requests =
            [reply(&[4], 50), embedding(&[5; 300], None), reply(&[6], 5), reply(&[7], 5).in_slot(0)];
        let clients = requests.map(|request| rig.submit(request));
        rig.tick(2);
        let waiting = rig.order(0, SlotAction::Erase);
        mock.fail(call, 0);
        rig.tick(1);

        let status = rig.status();
        assert_eq!((status.running(), status.queued), (0, 0));
        let cause = status.failure.unwrap();
        assert!(clients.iter().all(|client| client.failure().contains(&cause)), "{call:?}");
        assert_eq!(rig.submit(reply(&[4], 1)).failure(), format!("the engine is out of service: {cause}"));
        rig.settle();
        assert!(waiting.try_recv().unwrap().is_err());
    }
}

#[test]
fn a_device_that_is_lost_in_a_save_is_reported_too() {
    let (mock, folder) = (Mock::new(), tempfile::tempdir().unwrap());
    let mut rig = Rig::of(Toy::new(DENSE, &*mock), mock.clone(), options(64, 1), FINGERPRINT, &in_memory(0));
    rig.run(reply(&[4, 5], 1));
    mock.fail(Call::Download, 0);
    let error = rig.command(0, SlotAction::Save(folder.path().join("slot"))).unwrap_err();
    assert_eq!(rig.status().failure, Some(error.to_string()));
}
