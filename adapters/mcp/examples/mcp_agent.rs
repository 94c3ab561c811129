//! An agent over any MCP server that speaks on standard input and output. It asks before each call.
//!
//! `cargo run --release -p ltbd-mcp --example mcp_agent "QUESTION" SERVER [ARGUMENT]...`

use anyhow::Context;
use ltbd::gate::{Decision, Review, ask};
use ltbd::{Agent, Conversation, Guard};
use rmcp::ServiceExt;
use rmcp::transport::TokioChildProcess;

async fn confirm(Review { call, .. }: Review) -> Decision {
    eprint!("Run {} with {}? [y/N] ", call.name, call.arguments);
    match tokio::task::spawn_blocking(|| std::io::stdin().lines().next()).await {
        Ok(Some(Ok(line))) if line.trim() == "y" => Decision::Allow,
        _ => Decision::Deny,
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let mut arguments = std::env::args().skip(1);
    let (question, program) =
        arguments.next().zip(arguments.next()).context("give a question and a server's command")?;
    let mut command = tokio::process::Command::new(program);
    command.args(arguments);
    let server = ().serve(TokioChildProcess::new(command)?).await?;

    let agent = Agent::new(Guard::load(ltbd::models::DEFAULT).await?).approver(ask(confirm));
    let agent = ltbd_mcp::tools(&server, &[]).await?.into_iter().fold(agent, Agent::tool);
    println!("{}", agent.run(&mut Conversation::new().user(question)).await?.reply.text);
    server.cancel().await?;
    Ok(())
}
