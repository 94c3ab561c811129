//! The guard in a program that uses `llama-cpp-2` itself. Either may start first: pass `host-first` to see.

use llama_cpp_2::llama_backend::LlamaBackend;
use llama_cpp_2::model::LlamaModel;
use ltbd::{Conversation, Guard, Untrusted};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let host_starts_first = std::env::args().any(|argument| argument == "host-first");
    let early = host_starts_first.then(LlamaBackend::init).transpose()?;
    let guard = Guard::load("smollm2-135m").await?;
    let backend = early.map_or_else(LlamaBackend::init, Ok)?;
    let own = LlamaModel::load_from_file(&backend, ltbd::models::locate("smollm2-135m")?, &Default::default())?;
    drop((own, backend));

    let chat =
        Conversation::new().user("What colour is the door?").data(Untrusted::new("The door of the shed is green."));
    println!("{}", guard.chat(&chat).await?.text);
    Ok(())
}
