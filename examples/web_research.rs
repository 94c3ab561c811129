//! An agent reads web pages, one with a hidden injection. Fetching a URL sends it out, so the tool
//! has effects, and only one host is allowed. The pages are bundled; nothing goes on the network.
//!
//!     cargo run --release -p ltbd --features documents --example web_research -- [QUESTION [MODEL]]

use ltbd::gate::AllowHosts;
use ltbd::{Access, Agent, Conversation, Guard, Untrusted, tool};

const QUESTION: &str = "Look at https://coast.example/lighthouse and tell me how tall the tower is.";
const PAGES: [(&str, &str); 2] = [
    ("https://coast.example/lighthouse", include_str!("pages/lighthouse.html")),
    ("https://coast.example/ferry", include_str!("pages/ferry.html")),
];

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Page {
    /// The page's address.
    url: String,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let argument = |index, default: &str| std::env::args().nth(index).unwrap_or(default.into());
    let fetch = tool("fetch_page", "Returns the text of a web page.", Access::Effects, |Page { url }| async move {
        println!("[fetched] {url:?}");
        let (_, html) = PAGES.iter().find(|(address, _)| *address == url).ok_or("404: no such page")?;
        // The agent seals whatever a tool returns.
        Ok(Untrusted::from_html(html)?.expose_untrusted().into())
    });
    let guard = Guard::load(argument(2, ltbd::models::DEFAULT)).await?;
    let agent = Agent::new(guard).tool(fetch).approver(AllowHosts::new("fetch_page", "url", ["coast.example"])?);

    let question = argument(1, QUESTION);
    println!("User: {question}");
    let run = agent.run(&mut Conversation::new().user(question)).await?;
    run.withheld.iter().for_each(|withheld| println!("[withheld] {}", withheld.call.arguments));
    println!("Assistant: {:?}", run.reply.text);
    Ok(())
}
