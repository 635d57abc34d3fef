//! The chat page's files.

use axum::Router;
use axum::http::header;
use axum::routing::get;

macro_rules! files {
    ($($name:literal),+) => {
        [("/", include_str!("../page/index.html")), $((concat!("/", $name), include_str!(concat!("../page/", $name)))),+]
    };
}

const FILES: [(&str, &str); 16] = files![
    "index.html",
    "page.css",
    "icon.svg",
    "app.js",
    "client.js",
    "dom.js",
    "history.js",
    "inline.js",
    "markdown.js",
    "models.js",
    "settings.js",
    "sidebar.js",
    "storage.js",
    "theme.js",
    "transcript.js"
];

pub(crate) fn has(path: &str) -> bool {
    FILES.iter().any(|(name, _)| *name == path)
}

pub(crate) fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    FILES.into_iter().fold(Router::new(), |router, (path, text)| {
        let media = match path.rsplit('.').next() {
            Some("js") => "text/javascript; charset=utf-8",
            Some("css") => "text/css; charset=utf-8",
            Some("svg") => "image/svg+xml",
            _ => "text/html; charset=utf-8",
        };
        let headers = [
            (header::CONTENT_TYPE, media),
            (header::CONTENT_SECURITY_POLICY, "default-src 'self'; frame-ancestors 'none'"),
            (header::CACHE_CONTROL, "no-cache"),
        ];
        router.route(path, get(move || async move { (headers, text) }))
    })
}
