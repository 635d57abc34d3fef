//! A device that is lost under a running server. The server runs in this process, on a mock.

use std::net::TcpListener;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Sender};

use llamero_engine::{Engine, Options};
use llamero_models::checkpoint::{Checkpoint, OpenOptions};
use llamero_server::{Catalog, Config, Description, Loaded};
use llamero_tensor::Tensor;
use llamero_tensor::mock::{Call, Mock};
use llamero_text::{GrammarCache, Tokenizer};
use serde_json::json;

use super::check;
use super::client::Exchange;
use crate::tiny::{Tiny, VOCABULARY};

struct OnMock {
    path: PathBuf,
    device: Arc<Mock>,
    ready: Sender<()>,
}

impl Catalog for OnMock {
    fn names(&self) -> Vec<String> {
        vec!["tiny".to_owned()]
    }

    fn capacity(&self) -> Option<usize> {
        None
    }

    fn load(&self, _: &str) -> Result<Loaded, String> {
        let checkpoint = Checkpoint::open(&self.path, OpenOptions::default()).unwrap();
        let model = llamero_models::load(&checkpoint, &mut |weight| {
            Ok(Tensor::weight(&*self.device, weight.dtype, weight.shape, weight.read()?)?)
        });
        let tokenizer = Arc::new(Tokenizer::from_metadata(checkpoint.metadata()).unwrap());
        let description = Description {
            grammars: Arc::new(GrammarCache::new(tokenizer.clone(), VOCABULARY)),
            tokenizer,
            template: Err("no template".to_owned()),
            sampling: Default::default(),
            pooling: None,
            parameters: 0,
            size: 0,
        };
        let engine = Engine::new(model.unwrap().into(), self.device.clone(), Options::new(64)).unwrap();
        Ok(Loaded { engine, fingerprint: 0, description })
    }

    fn ready(&self, _: &str) {
        self.ready.send(()).unwrap();
    }
}

#[test]
fn a_lost_device_fails_its_request_and_then_the_health_check() {
    static STOP: AtomicBool = AtomicBool::new(false);
    let (tiny, device, (ready, is_ready)) = (Tiny::scripted(), Mock::new(), mpsc::channel());
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let catalog = Box::new(OnMock { path: tiny.path(), device: device.clone(), ready });
    let server = std::thread::spawn(|| llamero_server::serve(listener, Config::default(), catalog, &STOP));
    is_ready.recv().unwrap();
    let ask = |line: &str, body: &str| {
        let head = format!("{line} HTTP/1.1\r\nConnection: close\r\nContent-Length: {}\r\n\r\n", body.len());
        Exchange::with(&address).send(&(head + body)).response()
    };
    let complete = || ask("POST /completion", r#"{"prompt": "k"}"#);
    assert_eq!((ask("GET /health", "").status, &complete().json(200)["content"]), (200, &json!("!")));

    // It fails once. Whatever it does afterwards, its state cannot be trusted.
    device.fail(Call::Run, 0);
    let cause = complete().json(500)["error"]["message"].as_str().unwrap().to_owned();
    let message = format!("the engine is out of service: {cause}");
    for response in [ask("GET /health", ""), complete(), ask("GET /v1/health", "")] {
        check(&response.json(503), json!({"error": {"type": "unavailable_error", "message": message}}));
    }
    STOP.store(true, Ordering::Relaxed);
    server.join().unwrap().unwrap();
}
