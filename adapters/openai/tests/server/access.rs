use ltbd::testing::Script;
use ltbd_openai::{Endpoint, Error};

use crate::harness::*;

#[tokio::test]
async fn only_loopback_goes_without_a_key() {
    let everywhere = Endpoint::bind(([0, 0, 0, 0], 0).into(), None).await;
    assert!(matches!(everywhere, Err(Error::KeyRequired(_))));
    let empty_key = Endpoint::bind(([127, 0, 0, 1], 0).into(), Some(String::new())).await;
    assert!(matches!(empty_key, Err(Error::UnusableKey)));
}

#[tokio::test]
async fn a_web_page_cannot_reach_it() {
    let server = start(Script::new()).await;
    for host in ["page.example", "localhost.page.example", "127.0.0.1.page.example:80"] {
        assert_eq!(refusal(server.get("/v1/models").header("host", host)).await, (403, "host_not_allowed".into()));
    }
    for origin in ["https://page.example", "http://localhost:3000", "null"] {
        let request = server.post().header("origin", origin).body(asking("Hi").to_string());
        assert_eq!(refusal(request).await, (403, "origin_not_allowed".into()));
    }
    assert!(server.script.prompts().is_empty());
    for host in ["LOCALHOST:1", "127.0.0.1", "[::1]:8484"] {
        assert_eq!(server.get("/v1/models").header("host", host).send().await.unwrap().status(), 200);
    }
}

#[tokio::test]
async fn the_key_is_needed_and_admits_any_host() {
    let server = start_with(Script::new(), Some("secret"), |server| server).await;
    let models = || server.get("/v1/models");
    for request in [models(), models().bearer_auth("secre"), models().bearer_auth("secrets"), server.post()] {
        assert_eq!(refusal(request).await, (401, "invalid_api_key".into()));
    }
    let from_docker = models().bearer_auth("secret").header("host", "host.docker.internal").header("origin", "app://.");
    let response = from_docker.send().await.unwrap();
    assert_eq!(response.status(), 200);
    assert!(!response.headers().contains_key("access-control-allow-origin"));
    assert_eq!(server.get("/health").send().await.unwrap().status(), 200);
}
