//! Serves a model on loopback until Ctrl-C, with a marker and an approver of its own.
//!
//!     cargo run -p ltbd-openai --example server -- smollm2-1.7b

use ltbd::Guard;
use ltbd::gate::{AllowHosts, AllowTools, Approver};
use ltbd_openai::{Endpoint, Marker, Server};

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let model = std::env::args().nth(1).unwrap_or_else(|| ltbd::models::DEFAULT.into());
    let endpoint = Endpoint::bind("127.0.0.1:8484".parse()?, None).await?;
    let server = Server::new(Guard::load(model).await?)
        .markers([Marker::between("<upload>", "</upload>")?])
        .approver(AllowTools::new(["search_*"])?.or(AllowHosts::new("fetch", "url", ["*.wikipedia.org"])?));
    println!("Point an OpenAI client at {}", endpoint.base_url());
    Ok(server.serve(endpoint, async { _ = tokio::signal::ctrl_c().await }).await?)
}
