use std::sync::Arc;

use futures::StreamExt;
use futures::future::join_all;

use crate::fixtures::{ModelFile, Tiny};
use crate::pack::Vectors;
use crate::prompt::Input;
use crate::testing::Script;
use crate::*;

fn chats() -> Vec<Conversation> {
    let shared = Conversation::new().system("A system prompt that every one of these conversations shares.");
    (0..12)
        .map(|index| {
            shared.clone().user(format!("Question {}?", index % 5)).data(Untrusted::new("the thing ".repeat(index)))
        })
        .collect()
}

fn limited(max_tokens: usize) -> Options {
    Options { max_tokens: Some(max_tokens), ..Options::default() }
}

async fn texts(guard: &Guard, options: &Options) -> Vec<String> {
    join_all(chats().iter().map(|chat| guard.chat_with(chat, options)))
        .await
        .into_iter()
        .map(|reply| reply.unwrap().text)
        .collect()
}

fn plainest(model: &ModelFile) -> GuardBuilder {
    model.builder().pack(model.pack(0)).context(512).parallel(1).prefix_cache(false).drafting(false)
}

#[test]
fn a_tokens_own_embedding_gives_its_logits() {
    for architecture in crate::TRAINABLE {
        let model = Tiny { architecture, ..Tiny::default() }.write();
        let guard = plainest(&model).load_blocking().unwrap();
        let tokens = guard.loaded.sealer.vocabulary().plain("the vector", 99);
        let row = model.gguf().tensors()["token_embd.weight"]
            .slice(tokens[2] as usize..tokens[2] as usize + 1)
            .values()
            .unwrap();
        // Gemma scales token rows on the way in, and supplied rows are taken as they come.
        let scale = if architecture == "gemma3" { 8.0 } else { 1.0 };
        let vectors = Vectors { width: row.len(), values: row.iter().map(|value| value * scale).collect() };
        let mut inputs: Vec<_> = tokens.into_iter().map(Input::Token).collect();
        let expected = guard.loaded.engine.logits(inputs.clone(), None).unwrap();
        inputs[2] = Input::Slot(0);
        assert_eq!(guard.loaded.engine.logits(inputs, Some(Arc::new(vectors))).unwrap(), expected, "{architecture}");
    }
}

/// The context holds two or three of the twelve at once, so replies are also evicted midway.
#[tokio::test]
async fn shortcuts_change_no_reply_even_under_eviction_and_cancellation() {
    for architecture in ["llama", "gemma3", "mamba"] {
        let model = Tiny { architecture, ..Tiny::default() }.write();
        let expected = texts(&plainest(&model).load().await.unwrap(), &limited(120)).await;
        assert!(expected.iter().map(String::len).sum::<usize>() > 400, "{architecture} says enough to compare");
        for (parallel, reuse, draft) in [(4, false, false), (1, true, false), (1, false, true), (4, true, true)] {
            let guard = plainest(&model).parallel(parallel).prefix_cache(reuse).drafting(draft).load().await.unwrap();
            let (options, chats) = (limited(120), chats());
            let cancelled = chats.iter().map(|chat| async { guard.stream(chat).await.unwrap().next().await.map(drop) });
            let (replies, _) = futures::join!(texts(&guard, &options), join_all(cancelled));
            assert_eq!(replies, expected, "{architecture}, {parallel} at once, reuse {reuse}, draft {draft}");
        }
    }
}

#[tokio::test]
async fn a_seed_fixes_sampled_replies_with_or_without_drafts() {
    let model = Tiny::default().write();
    let sampled = |seed| Options {
        sampling: Sampling {
            temperature: 0.3,
            top_k: 3,
            repeat_penalty: 1.05,
            seed: Some(seed),
            ..Sampling::default()
        },
        ..limited(40)
    };
    let (plain, drafting) =
        (plainest(&model).load().await.unwrap(), plainest(&model).drafting(true).load().await.unwrap());
    assert_eq!(texts(&plain, &sampled(1)).await, texts(&drafting, &sampled(1)).await);
    assert_ne!(texts(&plain, &sampled(1)).await, texts(&plain, &sampled(2)).await);
}

#[tokio::test]
async fn a_later_turn_computes_only_what_is_new() {
    let script = Script::new().answer("First answer.").answer("Other.").answer("Second.");
    let guard = script.drive(&Tiny::default().write().guard());
    let mut chat = chats().remove(9);
    let first = guard.chat(&chat).await.unwrap();
    guard.chat(&chats()[3]).await.unwrap();
    chat.push_reply(&first);
    chat.push_user("More?");
    let second = guard.chat(&chat).await.unwrap().usage;
    assert_eq!(
        (first.usage.cached_tokens, second.cached_tokens),
        (0, first.usage.prompt_tokens + first.usage.completion_tokens - 1)
    );
}

/// Each conversation is long enough to be parked once the short one is answered.
#[tokio::test]
async fn a_parked_conversation_goes_on_as_if_it_had_stayed() {
    for architecture in ["llama", "gemma3"] {
        let model = Tiny { architecture, ..Tiny::default() }.write();
        let long = |word: &str| Conversation::new().user(format!("{word} ").repeat(90));
        let replies = async |guard: Guard| {
            let mut chats = [long("first"), long("second")];
            for chat in &mut chats {
                chat.push_reply(&guard.chat_with(chat, &limited(4)).await.unwrap());
                chat.push_user("More?");
            }
            let script = Script::new().answer("ab".repeat(60));
            script.drive(&guard).chat(&Conversation::new().user("Go.")).await.unwrap();
            // Parking happens in a pause.
            tokio::time::sleep(std::time::Duration::from_millis(200)).await;
            join_all(chats.iter().map(async |chat| guard.chat_with(chat, &limited(40)).await.unwrap())).await
        };
        let builder = plainest(&model).context(4096);
        let expected = replies(builder.clone().load().await.unwrap()).await;
        for (reply, expected) in
            replies(builder.parallel(4).prefix_cache(true).load().await.unwrap()).await.iter().zip(expected)
        {
            assert_eq!(reply.text, expected.text, "{architecture}");
            // A sliding window keeps too little to go back even a token.
            assert!(architecture == "gemma3" || reply.usage.cached_tokens > 256, "{:?}", reply.usage);
        }
    }
}

#[tokio::test]
async fn another_packs_slots_are_never_reused() {
    let model = Tiny::default().write();
    let (guard, chat) = (model.guard(), Conversation::new().user("A question."));
    let before_slots = guard.inspect(&chat, &Options::default()).await.unwrap().regions()[0].tokens.len();
    guard.chat_with(&chat, &limited(1)).await.unwrap();
    for other in [guard.with_pack(&model.pack(1)).unwrap(), danger::unguarded(&guard)] {
        assert_eq!(other.chat_with(&chat, &limited(1)).await.unwrap().usage.cached_tokens, before_slots);
    }
}

#[tokio::test]
async fn a_dropped_stream_stops_and_a_stalled_one_holds_up_nobody() {
    let model = Tiny::default().write();
    let endless = "ab".repeat(3500);
    let script = Script::new().answer(&endless).answer("x").answer(&endless).answer("y");
    let guard = script.drive(&model.builder().seal_only().parallel(1).drafting(false).load().await.unwrap());
    let chat = Conversation::new().user("Go.");

    let mut dropped = guard.stream(&chat).await.unwrap();
    dropped.next().await.unwrap().unwrap();
    drop(dropped);
    // What is cached of the reply shows how far it got.
    let next = guard.chat(&chat.clone().assistant(&endless).user("More.")).await.unwrap();
    assert!(next.usage.cached_tokens < endless.len() / 2, "{:?}", next.usage);

    let stalled = guard.stream(&chat).await.unwrap();
    assert_eq!(guard.chat(&chat).await.unwrap().text, "y");
    assert_eq!(stalled.reply().await.unwrap().text, endless);
}

#[tokio::test]
async fn a_reply_that_fills_the_context_says_so() {
    let model = Tiny::default().write();
    let guard =
        Script::new().answer("ab".repeat(99)).drive(&model.builder().seal_only().context(64).load().await.unwrap());
    let reply = guard.chat(&Conversation::new().user("Go.")).await.unwrap();
    assert_eq!((reply.finish, reply.usage.prompt_tokens + reply.usage.completion_tokens), (Finish::Length, 64));
    assert_eq!(reply.protection, Protection::SealOnly);
}
