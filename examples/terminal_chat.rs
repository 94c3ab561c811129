//! A chat with tools for the files in the current folder. Once a file has been read, each write
//! needs your approval. End it with Ctrl-D.
//!
//!     cargo run --release -p ltbd --example terminal_chat -- [MODEL]

use std::io::Write;
use std::path::PathBuf;

use futures::StreamExt;
use ltbd::gate::{Decision, Review, ask};
use ltbd::{Access, Agent, AgentEvent, Conversation, Guard, RunEnd, ToolError, tool};
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Deserialize, JsonSchema)]
struct Nothing {}

#[derive(Deserialize, JsonSchema)]
struct ReadFile {
    /// The file's name.
    name: String,
}

#[derive(Deserialize, JsonSchema)]
struct WriteFile {
    /// The file's name.
    name: String,
    /// What it should hold.
    text: String,
}

/// The model chooses the name, so it must not lead out of this folder or to a hidden file.
fn local(name: &str) -> Result<PathBuf, ToolError> {
    let path = PathBuf::from(name);
    let plain = path.file_name().is_some_and(|file| file == name) && !name.starts_with('.') && !path.is_symlink();
    if plain { Ok(path) } else { Err("only files in the current folder can be used".into()) }
}

/// `None` at the end of input.
fn prompt(text: &str) -> Option<String> {
    print!("{text}");
    std::io::stdout().flush().ok()?;
    tokio::task::block_in_place(|| std::io::stdin().lines().next()?.ok())
}

async fn ask_the_user(review: Review) -> Decision {
    println!("\nThe assistant wants to run {}:", review.call.name);
    for argument in review.arguments {
        let origins: Vec<_> = argument.origins.iter().map(ToString::to_string).collect();
        let found = if origins.is_empty() { "nowhere".into() } else { origins.join(", ") };
        println!("  {} = {:?} (found in: {found})", argument.path, argument.value.as_str().unwrap_or_default());
    }
    match prompt("Allow? [y]es, [a]lways, [n]o: ").as_deref().map(str::trim) {
        Some("y") => Decision::Allow,
        Some("a") => Decision::AlwaysAllow,
        _ => Decision::Deny,
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let agent = Agent::new(Guard::load(std::env::args().nth(1).unwrap_or(ltbd::models::DEFAULT.into())).await?)
        .tool(tool("list_files", "Lists the files in the folder.", Access::ReadOnly, |_: Nothing| async {
            let names = std::fs::read_dir(".")?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
            Ok(names.collect::<std::io::Result<Vec<_>>>()?.join("\n"))
        }))
        .tool(tool("read_file", "Returns a file's text.", Access::ReadOnly, |ReadFile { name }| async move {
            Ok(tokio::fs::read_to_string(local(&name)?).await?)
        }))
        .tool(tool(
            "create_file",
            "Saves text as a new file.",
            Access::Effects,
            |WriteFile { name, text }| async move {
                std::fs::File::create_new(local(&name)?)?.write_all(text.as_bytes())?;
                Ok(format!("Saved {name}."))
            },
        ))
        .approver(ask(ask_the_user));

    let mut chat = Conversation::new();
    while let Some(line) = prompt("\n> ") {
        chat.push_user(line);
        let mut events = agent.stream(&mut chat);
        while let Some(event) = events.next().await {
            match event? {
                AgentEvent::Text(text) => print!("{}", text.replace(|c: char| c.is_control() && c != '\n', " ")),
                AgentEvent::Calling(call) => println!("[{}]", call.name),
                AgentEvent::Done(run) if run.end != RunEnd::Answered => println!("[stopped: {:?}]", run.end),
                _ => {}
            }
            std::io::stdout().flush()?;
        }
    }
    Ok(())
}
