//! Real templates, with `transformers` as the oracle.

use serde_json::{Value, json};

use super::{DELIMITED, text};
use crate::dialect::Dialect;
use crate::fixtures::{Tiny, oracle, simple_tool};
use crate::{Access, Conversation, Message, Options, ToolCall, Untrusted};

const PAGE: &str = "  A \"quoted\" line,\n\ta tab, é, a \\ and {{ braces }}.\n";

fn turn(role: &str, content: &str) -> Value {
    json!({ "role": role, "content": content })
}

fn plain_exchange(has_system_role: bool) -> (Conversation, Vec<Value>) {
    let chat = Conversation::new()
        .system("Be brief.")
        .user("Hello")
        .assistant("Hi.")
        .user("Summarise.")
        .data(Untrusted::new(PAGE));
    let mut messages = match has_system_role {
        true => vec![turn("system", "Be brief."), turn("user", "Hello")],
        false => vec![turn("user", "Be brief.\n\nHello")],
    };
    messages.extend([turn("assistant", "Hi."), turn("user", &format!("Summarise.\n\n{PAGE}"))]);
    (chat, messages)
}

/// Two calls in one turn. The messages are what a user of that template would have to write.
fn tool_exchange(family: &str, dialect: Dialect, tools: &Value) -> (Conversation, Vec<Value>) {
    let call = |index: usize| ToolCall {
        id: format!("call0000{index}"),
        name: "fetch".into(),
        arguments: json!({ "url": format!("<a{index}> \"b\"") }),
    };
    let calls = [call(1), call(2)];
    let mut chat = Conversation::new().user("Fetch both.").with(Message::Assistant {
        text: String::new(),
        reasoning: String::new(),
        calls: calls.to_vec(),
    });
    calls.iter().for_each(|call| chat.push_result(call, PAGE));

    let structured = |calls: &[ToolCall]| {
        let each = |call: &ToolCall| json!({ "type": "function", "id": call.id, "function": { "name": call.name, "arguments": call.arguments } });
        json!({ "role": "assistant", "content": "", "tool_calls": calls.iter().map(each).collect::<Value>() })
    };
    let result =
        |call: &ToolCall| json!({ "role": "tool", "tool_call_id": call.id, "name": call.name, "content": PAGE });
    let (user, [first, second], inline) =
        (turn("user", "Fetch both."), &calls, turn("assistant", &dialect.write(&calls)));
    let messages = match dialect {
        Dialect::Fallback => {
            let (guide, response) =
                (Dialect::fallback_guide(tools), format!("<tool_response>\n{PAGE}\n</tool_response>"));
            let opening = if family == "gemma" {
                vec![turn("user", &format!("{guide}\n\nFetch both."))]
            } else {
                vec![turn("system", &guide), user]
            };
            [opening, vec![inline, turn("user", &format!("{response}\n\n{response}"))]].concat()
        }
        Dialect::Llama | Dialect::Harmony => {
            vec![user, structured(&calls[..1]), result(first), structured(&calls[1..]), result(second)]
        }
        _ if family == "smollm3" => vec![user, inline, result(first), result(second)],
        _ => vec![user, structured(&calls), result(first), result(second)],
    };
    (chat, messages)
}

#[test]
fn without_its_delimiters_a_prompt_is_what_transformers_renders() {
    let mut tool = simple_tool("fetch", "url", Access::Effects);
    tool.description = "Gets a page [as <text>]; it's \"fast\".".into();
    let tools = json!([{ "type": "function", "function": { "name": tool.name, "description": tool.description, "parameters": tool.parameters } }]);
    let (mut ours, mut requests) = (Vec::new(), Vec::new());
    for (family, dialect) in oracle::FAMILIES {
        let source = oracle::template(family);
        let sealer = Tiny::with_template(&source).write().sealer();
        assert_eq!(sealer.profile().dialect, dialect, "{family}");
        let declared = if dialect == Dialect::Fallback { json!([]) } else { tools.clone() };
        for ((chat, messages), offered, declared) in [
            (plain_exchange(family != "gemma"), vec![], json!([])),
            (tool_exchange(family, dialect, &tools), vec![tool.clone()], declared),
        ] {
            let prompt = sealer.seal(&chat, &Options { tools: offered, ..Options::default() }, DELIMITED, 8192);
            ours.push((family, text(&prompt.unwrap_or_else(|error| panic!("{family}: {error}")))));
            requests.push(json!({ "source": source, "messages": messages, "tools": declared }));
        }
    }
    for ((family, ours), theirs) in ours.into_iter().zip(oracle::render(&requests)) {
        assert_eq!(ours, theirs, "{family}");
    }
}

#[test]
fn a_system_prompt_that_the_template_would_drop_is_kept() {
    let sealer = Tiny::with_template(oracle::template("mistral_7b_v0_3")).write().sealer();
    let chat: Conversation = Conversation::new()
        .system("Be brief.")
        .messages()
        .iter()
        .chain(super::after_calls(&["R"]).messages())
        .cloned()
        .collect();
    let prompt = sealer.seal(&chat, &Options::default(), DELIMITED, 8192).unwrap();
    assert!(text(&prompt).contains("[INST] Be brief.\n\nRead.[/INST]"));
}
