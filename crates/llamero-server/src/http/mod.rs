//! Connections, from the first to the drain.

mod body;
mod guard;
mod linger;

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{io, thread};

use axum::Router;
use axum::middleware::from_fn_with_state;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::runtime::Runtime;
use tokio::time::{sleep, timeout};
use tokio_io_timeout::TimeoutStream;

pub(crate) use self::body::{Posted, parse};
use self::linger::Lingering;
use crate::app::App;
use crate::{Catalog, Config, api, page};

/// How often flags and counts are looked at while waiting.
const POLL: Duration = Duration::from_millis(50);
/// How long a drain waits for finished replies to be read.
const LAST_BYTES: Duration = Duration::from_secs(10);
/// Threads that tokenize, render templates, compile grammars and load models.
const PREPARING_THREADS: usize = 8;
/// For the request line and the headers.
const HEAD_BYTES: usize = 64 << 10;

/// Answers requests until `stop` is set, and then those that it has accepted. A sole model that cannot be loaded is an
/// error.
pub fn serve(
    listener: std::net::TcpListener,
    config: Config,
    catalog: Box<dyn Catalog>,
    stop: &AtomicBool,
) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(PREPARING_THREADS)
        // If it cannot start a thread, tokio makes do with those that it has, and panics if it has none.
        .thread_keep_alive(Duration::MAX)
        .build()?;
    start_first_thread(&runtime)?;
    let app = Arc::new(App::new(config, catalog));
    listener.set_nonblocking(true)?;
    let outcome = runtime.block_on(async {
        let (listener, connections) = (TcpListener::from_std(listener)?, GracefulShutdown::new());
        tokio::select! {
            failure = load_sole_model(&app) => return Err(failure),
            () = accept(&listener, &app, &connections) => {}
            () = drain(&app, stop) => {}
        }
        drop(listener);
        // The last bytes of the last replies may still be on their way.
        let _ = timeout(app.config.limits.timeout.min(LAST_BYTES), connections.shutdown()).await;
        Ok(())
    });
    // Nobody waits for a model that is still loading.
    runtime.shutdown_timeout(Duration::from_secs(1));
    app.models.unload_all_but(0);
    outcome
}

/// A thread of our own goes first, because its failure is an error. The pool's then takes the place that it leaves.
fn start_first_thread(runtime: &Runtime) -> io::Result<()> {
    let refused = |cause| io::Error::other(format!("cannot start a thread: {cause}"));
    let _ = thread::Builder::new().spawn(|| ()).map_err(refused)?.join();
    Ok(runtime.block_on(runtime.spawn_blocking(|| ()))?)
}

/// Returns only if that fails.
async fn load_sole_model(app: &App) -> io::Error {
    let models = app.models.clone();
    let load = move || {
        models
            .catalog
            .names()
            .iter()
            .take(usize::from(!models.is_on_demand()))
            .try_for_each(|name| models.load(name).map(drop))
    };
    match tokio::task::spawn_blocking(load).await {
        Ok(Ok(())) => pending().await,
        Ok(Err(problem)) => io::Error::other(problem),
        Err(panic) => io::Error::other(panic),
    }
}

/// The listener stays open meanwhile, so that a balancer hears why it is refused.
async fn drain(app: &App, stop: &AtomicBool) {
    while !stop.load(Ordering::Relaxed) {
        sleep(POLL).await;
    }
    app.drain();
    while app.accepted() > 0 {
        sleep(POLL).await;
    }
}

/// The routes without a socket, for fuzzing. The catalog must load its models on demand.
pub fn router(config: Config, catalog: Box<dyn Catalog>) -> Router {
    guarded_routes(&Arc::new(App::new(config, catalog)))
}

fn guarded_routes(app: &Arc<App>) -> Router {
    let routes = if app.config.without_page { Router::new() } else { page::routes() }.merge(api::routes());
    routes.layer(from_fn_with_state(app.clone(), guard::guard)).with_state(app.clone())
}

async fn accept(listener: &TcpListener, app: &Arc<App>, connections: &GracefulShutdown) {
    let service = TowerToHyperService::new(guarded_routes(app));
    let (mut http, patience) = (http1::Builder::new(), app.config.limits.timeout);
    http.timer(TokioTimer::new()).header_read_timeout(patience).max_buf_size(HEAD_BYTES);
    loop {
        // Too many open files, say. That passes as connections end or time out.
        let Ok((stream, _)) = listener.accept().await else {
            sleep(POLL).await;
            continue;
        };
        // Each token is a small write that should leave at once.
        let _ = stream.set_nodelay(true);
        let mut stream = TimeoutStream::new(Lingering::new(stream));
        stream.set_write_timeout(Some(patience));
        tokio::spawn(
            connections.watch(http.serve_connection(TokioIo::new(Box::pin(stream)), service.clone())),
        );
    }
}
