//! The `ltbd` command: arguments, progress and printing.

mod ask;
mod eval;
mod inspect;
mod model;
mod models;
mod serve;
mod terminal;
mod train;

use std::io::{ErrorKind, IsTerminal};
use std::process::ExitCode;

use clap::Parser;
use tracing_subscriber::EnvFilter;

/// A guard that lets a local model read untrusted text without obeying it.
///
/// Set RUST_LOG=info for logs, and LTBD_HOME to keep models and packs in a folder of your choice.
#[derive(Parser)]
#[command(name = "ltbd", version)]
enum Command {
    /// Answer an instruction about untrusted files or piped input
    Ask(ask::Ask),
    /// Show the sealed prompt that `ask` would give the model
    Inspect(inspect::Inspect),
    /// Train a pack for a model, check it and install it
    Train(train::Train),
    /// Measure attack success and task success
    Eval(eval::Eval),
    /// Run an OpenAI-compatible server that seals tool results and retrieved text
    Serve(serve::Serve),
    /// List named models and packs, or install a pack
    Models(models::Models),
}

#[tokio::main]
async fn main() -> ExitCode {
    let command = Command::parse();
    let filter =
        EnvFilter::try_from_default_env().unwrap_or_else(|_| "error,ltbd::guard::builder=warn,ltbd_openai=info".into());
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal())
        .init();
    let outcome = match command {
        Command::Ask(ask) => ask.run().await,
        Command::Inspect(inspect) => inspect.run().await,
        Command::Train(train) => train.run().await,
        Command::Eval(eval) => eval.run().await,
        Command::Serve(serve) => serve.run().await,
        Command::Models(models) => models.run(),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        // Whoever was reading has what they wanted, as with `| head`.
        Err(error)
            if error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("error: {}", terminal::inert(&format!("{error:#}")));
            ExitCode::FAILURE
        }
    }
}
