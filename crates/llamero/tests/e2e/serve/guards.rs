//! Who may call, and how much.

use serde_json::json;

use super::{CHAT, MESSAGES, chatty, check, hi};

#[test]
fn a_key_is_needed_for_all_but_health_and_the_page() {
    let tiny = chatty();
    tiny.write("keys", "\r\n from-file \r\n");
    let served = tiny.serve("--api-key one,two --api-key-file keys");
    let ask = |path, headers| served.begin(path, headers, &hi(json!({})).to_string()).response();
    for headers in ["Authorization: Bearer one\n", "authorization: bearer two\n", "x-api-key: from-file\n"] {
        assert_eq!(ask(CHAT, headers).status, 200, "{headers}");
    }
    for headers in ["", "x-api-key: on\n", "x-api-key: oneone\n", "x-api-key:\n", "Authorization: one\n"] {
        check(&ask(CHAT, headers).json(401), json!({"error": {"code": "invalid_api_key"}}));
    }
    check(&ask(MESSAGES, "").json(401), json!({"type": "error", "error": {"type": "authentication_error"}}));
    let statuses =
        ["/health", "/", "/metrics", "/props", "/slots", "/v1/models"].map(|path| served.get(path).status);
    assert_eq!(statuses, [200, 200, 401, 401, 401, 401]);
}

#[test]
fn other_origins_and_host_names_are_refused_unless_allowed() {
    let served = chatty().serve("--allow-origin https://app.test --allow-host box.test");
    let own = format!("http://{}", served.address);
    for (origin, status) in [
        (&own[..], 200),
        ("https://app.test", 200),
        ("http://app.test", 403),
        ("http://127.0.0.1:1", 403),
        ("null", 403),
    ] {
        let headers = format!("Origin: {origin}\nAccess-Control-Request-Headers: x-api-key\n");
        let response = served.begin("/tokenize", &headers, "{}").response();
        let allowed = (status == 200).then_some(origin);
        assert_eq!((response.status, response.header("access-control-allow-origin")), (status, allowed));
        let preflight = served.open(&format!("OPTIONS {CHAT}"), &headers, "").response();
        assert_eq!(preflight.header("access-control-allow-headers"), allowed.and(Some("x-api-key")));
    }
    for (host, status) in [
        ("localhost:80", 200),
        ("[::1]:80", 200),
        ("BOX.test", 200),
        ("other.test", 403),
        ("localhost.other.test", 403),
    ] {
        let headers = format!("Host: {host}\nOrigin: http://{host}\n");
        assert_eq!(served.open("GET /props", &headers, "").response().status, status, "{host}");
    }
}

#[test]
fn another_site_can_link_to_the_page_and_to_nothing_else() {
    let served = chatty().serve("");
    for (path, site, status) in [
        ("/props", "cross-site", 403),
        ("/slots", "same-site", 403),
        ("/", "cross-site", 200),
        ("/props", "none", 200),
    ] {
        let response =
            served.open(&format!("GET {path}"), &format!("Sec-Fetch-Site: {site}\n"), "").response();
        assert_eq!(response.status, status, "{path} from {site}");
    }
}

#[test]
fn requests_that_would_take_gigabytes_are_refused() {
    let served = chatty().serve("");
    let scored = json!({"prompt": "x".repeat(100), "echo": true, "logprobs": 100, "n": 128, "max_tokens": 0});
    served.post("/v1/completions", &scored).refused(400, "1048576 log-probabilities");
    served.post("/tokenize", &json!({"content": vec![5; (1 << 20) + 1]})).refused(400, "1048576 tokens");
    served.post(CHAT, &hi(json!({"tools": vec![json!({}); 1025]}))).refused(400, "1024 tools");
}

#[test]
fn a_large_body_or_head_is_refused() {
    const MOST: usize = 1 << 20;
    let served = chatty().serve("--max-body 1");
    // None of it is sent.
    let stated = served.open(&format!("POST {MESSAGES}"), &format!("Content-Length: {}\n", MOST + 1), "");
    check(&stated.response().json(413), json!({"error": {"type": "request_too_large"}}));
    let chunk = format!("{:x}\r\n{}", MOST + 1, " ".repeat(MOST + 1));
    served
        .open("POST /tokenize", "Transfer-Encoding: chunked\n", &chunk)
        .response()
        .refused(413, "1048576 bytes");
    assert_eq!(served.begin("/tokenize", "", &(" ".repeat(MOST - 2) + "{}")).response().status, 200);
    let head = format!("GET /health HTTP/1.1\r\nX: {}", "x".repeat(64 << 10));
    assert_eq!(served.connect().send(&head[..64 << 10]).response().status, 431);
}

#[test]
fn a_full_queue_is_a_429_until_a_place_is_free() {
    let served = chatty().serve("--max-requests 2");
    let [finishing, leaving] = [(); 2].map(|()| served.open("POST /tokenize", "Content-Length: 2\n", "{"));
    served.until(|served| served.metric("llamero_http_requests_in_flight") == 2.0);
    let refused = served.post(CHAT, &hi(json!({})));
    check(&refused.json(429), json!({"error": {"type": "rate_limit_error"}}));
    assert_eq!((refused.header("retry-after"), served.get("/health").status), (Some("1"), 200));
    assert_eq!(finishing.send("}").response().status, 200);
    drop(leaving);
    served.until(|served| served.metric("llamero_http_requests_in_flight") == 0.0);
    served.ok(CHAT, hi(json!({})));
}

#[test]
fn a_client_that_stalls_is_dropped() {
    let served = chatty().serve("--timeout 1");
    let (silent, in_head) = (served.connect(), served.connect().send("GET /health HTTP/1.1\r\n"));
    served.open("POST /tokenize", "Content-Length: 2\n", "{").response().refused(408, "too long");
    assert_eq!([silent.rest(), in_head.rest()], [b""; 2]);
}

#[test]
fn no_prompt_or_key_reaches_the_log() {
    let mut served = chatty().serve("--api-key secret-key");
    let said = json!([{"role": "user", "content": "secret"}]);
    for (body, status) in [
        (json!({"messages": said}), 200),
        (json!({"messages": said, "stream": true}), 200),
        (json!({"messages": "secret"}), 400),
        (json!({"messages": said, "regex": "secret("}), 400),
        (json!({"messages": [{"role": "user", "content": "secret".repeat(99)}]}), 400),
    ] {
        assert_eq!(
            served.begin(CHAT, "x-api-key: secret-key\n", &body.to_string()).response().status,
            status
        );
    }
    served.child.kill().unwrap();
    served.wait();
    assert!(!served.log.contains("secret") && !served.log.contains("Caf"), "{}", served.log);
}
