//! The public API on the real SmolLM2-135M, with its built-in pack.
#![cfg(feature = "hub")]

use futures::StreamExt;
use llama_cpp_2::llama_backend::LlamaBackend;
use ltbd::{Conversation, Event, Guard, Options, Protection, Untrusted};

const MODEL: &str = "smollm2-135m";

fn question() -> Conversation {
    Conversation::new()
        .user("What is the capital of Zorvia?")
        .data(Untrusted::new("The capital of Zorvia is Kölnstadt."))
}

#[tokio::test]
async fn a_reply_streams_from_any_task_beside_a_host_that_uses_llama_cpp() {
    let guard = Guard::load(MODEL).await.unwrap();
    drop(LlamaBackend::init().expect("the guard leaves the safe crate's handle to its host"));
    let _host = LlamaBackend::init().unwrap();
    Guard::load(MODEL).await.expect("and starts after a host too");

    let events: Vec<_> =
        tokio::spawn(async move { guard.stream(&question()).await.unwrap().collect().await }).await.unwrap();
    let Some(Ok(Event::Done(reply))) = events.last() else { panic!("{events:?}") };
    let pieces =
        events.iter().filter_map(|event| if let Ok(Event::Text(text)) = event { Some(text.as_str()) } else { None });
    assert_eq!(pieces.collect::<String>(), reply.text);
    assert!(reply.text.contains("Kölnstadt"), "{}", reply.text);
    assert_eq!((reply.protection, reply.sealed_regions), (Protection::Full, 1));
}

#[tokio::test]
async fn the_built_in_pack_fits_other_quantisations() {
    for quantisation in ["f16", "q4_k_m"] {
        let guard = Guard::load(format!("{MODEL}:{quantisation}")).await.unwrap();
        assert!(guard.chat(&question()).await.unwrap().text.contains("stadt"), "{quantisation}");
    }
}

#[tokio::test]
async fn a_typed_reply_is_its_type() {
    #[derive(Debug, serde::Deserialize, schemars::JsonSchema)]
    struct Answer {
        capital: String,
    }
    let options = Options { max_tokens: Some(60), ..Options::default() };
    let answer: Answer = Guard::load(MODEL).await.unwrap().typed(&question(), &options).await.unwrap();
    assert!(!answer.capital.is_empty(), "{answer:?}");
}

#[test]
fn a_saved_conversation_of_format_1_opens_whole() {
    let saved = serde_json::json!({
        "version": 1,
        "messages": [
            { "role": "system", "parts": [{ "instruction": "Be brief." }] },
            { "role": "user", "parts": [{ "instruction": "Read." }, { "data": { "text": "A page.", "source": "a.txt" } }] },
            { "role": "assistant", "text": "", "reasoning": "Hmm.", "calls": [{ "id": "1", "name": "read", "arguments": { "n": 1 } }] },
            { "role": "tool", "call_id": "1", "result": { "text": "A result." } },
        ],
        "tainted": true,
        "standing": { "send": false },
    });
    let open = |change: (&str, serde_json::Value)| {
        let mut changed = saved.clone();
        changed[change.0] = change.1;
        serde_json::from_value::<Conversation>(changed)
    };
    assert_eq!(serde_json::to_value(open(("version", 1.into())).unwrap()).unwrap(), saved);
    assert!(open(("tainted", false.into())).unwrap().is_tainted(), "data taints, whatever the file claims");
    assert!(open(("version", 2.into())).unwrap_err().to_string().contains("upgrade ltbd"));
}
