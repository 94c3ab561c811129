//! What the guard's own layers cost.

use std::process::{Command, Stdio};

use llama_cpp_2::llama_backend::LlamaBackend;
use llama_cpp_2::model::LlamaModel;
use llama_cpp_2::model::params::LlamaModelParams;
use ltbd::{Conversation, Guard, Options, Untrusted};
use ltbd_openai::{Endpoint, Server};

use crate::client::{Client, Trace};
use crate::texts::documents;
use crate::{CONTEXT, median, timed};

fn summary(data: String) -> Trace {
    Trace::new("You are a helpful assistant.").ask("Summarise this.", Some(data))
}

/// One token on a cached prompt, which leaves the least model time to hide in.
pub async fn interfaces(guard: Guard) -> anyhow::Result<()> {
    const ROUNDS: usize = 101;
    let endpoint = Endpoint::bind("127.0.0.1:0".parse()?, None).await?;
    let http = Client::Http(reqwest::Client::new(), format!("{}/chat/completions", endpoint.base_url()));
    let server = tokio::spawn(Server::new(guard.clone()).serve(endpoint, std::future::pending()));
    let clients = [Client::Library(guard.clone()), Client::Rig(ltbd_rig::model(guard).into()), http];
    for length in [1, 10] {
        let trace = summary(documents(40, length));
        let tokens = clients[0].complete(&trace, 1).await?.prompt_tokens;
        let mut times = [const { Vec::new() }; 3];
        for _ in 0..ROUNDS {
            for (client, times) in clients.iter().zip(&mut times) {
                times.push(1e3 * timed(client.complete(&trace, 1)).await?.1);
            }
        }
        let [library, rig, server] = times.map(median);
        println!(
            "{tokens} cached tokens: library {library:.2} ms, rig {:+.2} ms, server {:+.2} ms",
            rig - library,
            server - library
        );
    }
    server.abort();
    let _ = server.await;
    Ok(())
}

/// Time to first token with vectors in the batch, against a plain prompt that is padded to the same length.
pub async fn delimiters(guard: Guard) -> anyhow::Result<()> {
    let plain = ltbd::danger::unguarded(&guard);
    let options = Options { max_tokens: Some(1), ..Options::default() };
    for (length, rounds) in [(1, 9), (4, 5)] {
        let (sealed, mut text) = (summary(documents(50, length)).conversation(), documents(50, length));
        let positions = guard.inspect(&sealed, &options).await?.positions();
        while plain.inspect(&summary(text.clone()).conversation(), &options).await?.positions() < positions {
            text += " and";
        }
        let (padded, mut ratios) = (summary(text).conversation(), Vec::new());
        for _ in 0..rounds {
            ratios.push(
                timed(guard.chat_with(&sealed, &options)).await?.1 / timed(plain.chat_with(&padded, &options)).await?.1,
            );
        }
        println!("first token at {positions} positions: {:.3}x a plain prompt", median(ratios));
    }
    Ok(())
}

/// No context holds megabytes, so the text is sealed a context's worth at a time.
pub async fn sealing(guard: Guard, path: &str) -> anyhow::Result<()> {
    // The guard has started llama.cpp. Only the peer may take the safe crate's one handle to it.
    let backend = std::mem::ManuallyDrop::new(LlamaBackend {});
    let model = LlamaModel::load_from_file(&backend, path, &LlamaModelParams::default().with_vocab_only(true))?;
    let text = documents(0, 24);
    let chat = summary(text.clone()).conversation();
    for megabytes in [1, 10] {
        let (mut sealing, mut tokenising) = (0.0, 0.0);
        for _ in 0..(megabytes << 20) / text.len() {
            sealing += timed(guard.inspect(&chat, &Options::default())).await?.1;
            tokenising += timed(async { anyhow::Ok(model.vocab().tokenize(text.as_bytes(), false, true)) }).await?.1;
        }
        println!("sealing {megabytes} MB: {sealing:.2} s, {:.2}x tokenising it", sealing / tokenising);
    }
    let flood = Conversation::new().data(Untrusted::new(text.repeat((10 << 20) / text.len())));
    let (refusal, time) = timed(async { anyhow::Ok(guard.chat(&flood).await) }).await?;
    anyhow::ensure!(refusal.is_err(), "10 MB fitted the context");
    println!("refusing a document of 10 MB: {:.0} ms", 1e3 * time);
    Ok(())
}

/// From nothing loaded to one token. The peer has no command, so it is loaded in this process.
pub async fn cold_start(path: &str) -> anyhow::Result<()> {
    for length in [1, 6] {
        let (file, text) = (tempfile::NamedTempFile::new()?, documents(20, length));
        std::fs::write(&file, &text)?;
        let mut command = Command::new(std::env::current_exe()?.with_file_name("ltbd"));
        command
            .args(["ask", "--model", path, "--max-tokens", "1", "Summarise this.", "--data"])
            .arg(file.path())
            .stdin(Stdio::null());
        let (output, ours) = timed(async { command.output() }).await?;
        anyhow::ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let (answer, theirs) = timed(async { Client::peer(path, CONTEXT)?.complete(&summary(text), 1).await }).await?;
        println!("cold start with {} tokens: ltbd ask {ours:.2} s, peer {theirs:.2} s", answer.prompt_tokens);
    }
    Ok(())
}
