mod seal;
mod templates;

use serde_json::json;

use super::*;
use crate::fixtures::{LAYOUT, Tiny};
use crate::{Message, ToolCall, Untrusted};

const DELIMITED: Seal = Seal::Delimited(LAYOUT);

fn text(prompt: &Prompt) -> String {
    prompt.regions().iter().map(|region| region.text.as_str()).collect()
}

fn outline(prompt: &Prompt) -> String {
    prompt
        .regions()
        .iter()
        .map(|region| region.delimiter.map_or(region.text.clone(), |name| format!("[{name}]")))
        .collect()
}

fn after_calls(results: &[&str]) -> Conversation {
    let call = |index| ToolCall { id: format!("id{index}"), name: "read".into(), arguments: json!({}) };
    let calls: Vec<_> = (0..results.len()).map(call).collect();
    let mut chat = Conversation::new().user("Read.").with(Message::Assistant {
        text: String::new(),
        reasoning: String::new(),
        calls: calls.clone(),
    });
    calls.iter().zip(results).for_each(|(call, result)| chat.push_result(call, *result));
    chat
}

#[test]
fn delimiters_go_where_the_layout_says() {
    let sealer = Tiny::default().write().sealer();
    let chat =
        Conversation::new().system("S").data(Untrusted::new("D").source("d.txt")).user("U").assistant("A").user("V");
    let outline = |layout| outline(&sealer.seal(&chat, &Options::default(), Seal::Delimited(layout), 999).unwrap());
    assert_eq!(
        outline(LAYOUT),
        "<|im_start|>system\nS<|im_end|>\n<|im_start|>user\n[data-begin]Source: d.txt\nD[data-end]\n\n[instruction-begin]U[instruction-end]<|im_end|>\n\
         <|im_start|>assistant\nA<|im_end|>\n<|im_start|>user\n[instruction-begin]V[instruction-end]<|im_end|>\n<|im_start|>assistant\n"
    );
    assert!(outline(Layout { system_pair: true, ..LAYOUT }).contains("[instruction-begin]S[instruction-end]"));
    let prefix = outline(Layout { arrangement: Arrangement::Prefix, ..LAYOUT });
    assert!(
        prefix.contains("user\n[instruction-begin][instruction-end][data-begin][data-end]Source")
            && prefix.matches('[').count() == 4
    );
}

#[test]
fn a_template_that_loses_track_of_content_is_refused() {
    let chat = Conversation::new().user("U").data(Untrusted::new("D"));
    for (body, verb) in [
        ("nothing", "drops"),
        ("{{ m.content }}{{ m.content }}", "repeats"),
        ("{{ m.content | upper }}", "transforms"),
        ("{{ m.content | replace('\"', '') }}", "transforms"),
        ("{{ m.content | tojson | tojson }}", "transforms"),
        ("{{ m.content[:30] }}", "cuts"),
    ] {
        let sealer = Tiny::with_template(format!("{{% for m in messages %}}{body}{{% endfor %}}")).write().sealer();
        let error = sealer.seal(&chat, &Options::default(), DELIMITED, 999).unwrap_err().to_string();
        assert!(error.contains(verb), "{body}: {error}");
    }
}

#[test]
fn long_results_are_shortened_inside_their_regions() {
    let sealer = Tiny::default().write().sealer();
    let chat = after_calls(&[&"é".repeat(5000), "short", &"long ".repeat(400)]);
    let prompt = sealer.seal(&chat, &Options::default(), DELIMITED, 1000).unwrap();
    assert!((700..=750).contains(&prompt.positions()), "{}", prompt.positions());
    let cut: Vec<_> = prompt.shortened().iter().map(|cut| (cut.call_id.as_str(), cut.total_bytes)).collect();
    assert_eq!(cut, [("id0", 10_000), ("id2", 2000)]);
    let outline = outline(&prompt);
    assert_eq!(outline.matches("did not fit][data-end]").count(), 2);
    assert!(
        outline.contains("[data-begin]short[data-end]")
            && outline.contains("[instruction-begin]Read.[instruction-end]")
    );
    for region in prompt.regions() {
        assert_eq!(sealer.vocabulary().bytes(&region.tokens), region.text.as_bytes());
    }
}

#[test]
fn nothing_else_is_ever_cut() {
    let sealer = Tiny::default().write().sealer();
    let long = "x".repeat(1 << 20);
    let whole = Options { keep_results_whole: true, ..Options::default() };
    for (chat, options) in [
        (Conversation::new().user(&long), &Options::default()),
        (Conversation::new().user("U").data(Untrusted::new(&long)), &Options::default()),
        (after_calls(&[&long]).user(&long), &Options::default()),
        (after_calls(&[&long]), &whole),
    ] {
        assert!(matches!(
            sealer.seal(&chat, options, DELIMITED, 1000),
            Err(Error::ContextOverflow { context: 1000, .. })
        ));
    }
}

#[test]
fn a_megabyte_of_one_character_is_tokenised_whole() {
    let sealer = Tiny::default().write().sealer();
    for run in ["a", " ", "7", "<"].map(|c| c.repeat(1 << 20)) {
        assert_eq!(sealer.vocabulary().bytes(&sealer.vocabulary().plain(&run, usize::MAX)), run.as_bytes());
    }
}
