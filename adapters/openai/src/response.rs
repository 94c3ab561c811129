//! A reply as OpenAI's completion object, or as its chunks.

use std::time::SystemTime;

use ltbd::{Event, Finish, Guard, Reply, ToolCall, Usage, Withheld};
use serde_json::{Value, json};

use crate::images::ImageFilter;
use crate::request::Delivery;

const REMEDY: &str = "To allow it, name the tool in `ltbd serve --allow-tool`.";

pub(crate) struct Writer {
    /// The fields that the whole response and every chunk share.
    envelope: Value,
    delivery: Delivery,
    text: ImageFilter,
    reasoning: ImageFilter,
}

impl Writer {
    pub fn new(guard: &Guard, sealed_regions: usize, tainted: bool, delivery: Delivery) -> Self {
        let envelope = json!({
            "id": format!("chatcmpl-{}", uuid::Uuid::new_v4().simple()),
            "object": if delivery.streamed { "chat.completion.chunk" } else { "chat.completion" },
            "created": SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs(),
            "model": guard.model_name(),
            "ltbd": { "sealed_regions": sealed_regions, "protection": guard.protection() },
        });
        Self { envelope, delivery, text: ImageFilter::new(tainted), reasoning: ImageFilter::new(tainted) }
    }

    /// The guard's report again, for clients whose types drop fields that they do not know.
    pub fn headers(&self) -> [(&'static str, String); 2] {
        let report = &self.envelope["ltbd"];
        [
            ("x-ltbd-sealed-regions", report["sealed_regions"].to_string()),
            ("x-ltbd-protection", report["protection"].as_str().unwrap_or_default().to_owned()),
        ]
    }

    pub fn whole(mut self, reply: &Reply) -> Value {
        let (reasoning, text) = (self.reasoning.push(&reply.reasoning), self.text.push(&reply.text));
        let mut message = self.last_words(reasoning, text, reply);
        message["role"] = "assistant".into();
        if message.get("content").is_none() {
            message["content"] = if reply.calls.is_empty() { "".into() } else { Value::Null };
        }
        let mut response = self.finished("message", message, reply);
        response["usage"] = usage(reply.usage);
        response
    }

    pub fn opening_chunk(&self) -> Value {
        self.with_choice("delta", json!({ "role": "assistant", "content": "" }))
    }

    pub fn chunks(&mut self, event: Event) -> Vec<Value> {
        let (delta, reply) = match event {
            Event::Text(text) => (words(String::new(), self.text.push(&text)), None),
            Event::Reasoning(text) => (words(self.reasoning.push(&text), String::new()), None),
            Event::Done(reply) => (self.last_words(String::new(), String::new(), &reply), Some(reply)),
        };
        let mut chunks = Vec::new();
        if delta != json!({}) {
            chunks.push(self.with_choice("delta", delta));
        }
        if let Some(reply) = reply {
            chunks.push(self.finished("delta", json!({}), &reply));
            if self.delivery.usage_chunk {
                let mut chunk = self.envelope.clone();
                (chunk["choices"], chunk["usage"]) = (json!([]), usage(reply.usage));
                chunks.push(chunk);
            }
        }
        chunks
    }

    /// Adds what only the end of a reply brings: text that the filters held back, notices and calls.
    fn last_words(&mut self, mut reasoning: String, mut text: String, reply: &Reply) -> Value {
        text += &self.text.push(&ltbd_adapter::notice(reply, REMEDY).unwrap_or_default());
        reasoning += &self.reasoning.flush();
        text += &self.text.flush();
        let mut message = words(reasoning, text);
        if !reply.calls.is_empty() {
            let calls = reply.calls.iter().take(self.delivery.most_calls).enumerate();
            message["tool_calls"] = calls.map(|(index, call)| tool_call(index, call)).collect();
        }
        message
    }

    fn with_choice(&self, key: &str, message: Value) -> Value {
        let mut response = self.envelope.clone();
        response["choices"] = json!([{ "index": 0, key: message, "logprobs": null, "finish_reason": null }]);
        response
    }

    fn finished(&self, key: &str, message: Value, reply: &Reply) -> Value {
        let mut response = self.with_choice(key, message);
        response["choices"][0]["finish_reason"] = match reply.finish {
            _ if !reply.calls.is_empty() => "tool_calls",
            Finish::Length => "length",
            Finish::Stop => "stop",
        }
        .into();
        let report = |Withheld { call, reason, .. }: &Withheld| json!({ "name": call.name, "arguments": call.arguments, "reason": reason.to_string() });
        response["ltbd"]["withheld"] = reply.withheld.iter().map(report).collect();
        response
    }
}

fn words(reasoning: String, text: String) -> Value {
    [("reasoning_content", reasoning), ("content", text)].into_iter().filter(|(_, text)| !text.is_empty()).collect()
}

fn tool_call(index: usize, call: &ToolCall) -> Value {
    let function = json!({ "name": call.name, "arguments": call.arguments.to_string() });
    json!({ "index": index, "id": call.id, "type": "function", "function": function })
}

fn usage(usage: Usage) -> Value {
    json!({
        "prompt_tokens": usage.prompt_tokens,
        "completion_tokens": usage.completion_tokens,
        "total_tokens": usage.prompt_tokens + usage.completion_tokens,
        "prompt_tokens_details": { "cached_tokens": usage.cached_tokens },
    })
}

#[cfg(test)]
mod tests {
    use ltbd::Conversation;
    use ltbd::testing::Script;

    use super::*;

    /// The test model does not reason, so its reply is given reasoning here.
    #[tokio::test]
    async fn images_in_reasoning_are_inert() {
        let (live, inert) = ("![a](//x.example) <img", "! [a](//x.example) < img");
        let guard = ltbd_conformance::guard(&Script::new().answer("Done")).await;
        let mut reply = guard.chat(&Conversation::new().user("Hi")).await.unwrap();
        reply.reasoning = live.into();
        let writer = |streamed| Writer::new(&guard, 1, true, Delivery { streamed, usage_chunk: false, most_calls: 1 });
        assert_eq!(writer(false).whole(&reply)["choices"][0]["message"]["reasoning_content"], inert);

        let mut writer = writer(true);
        let events = live.chars().map(|c| Event::Reasoning(c.into())).chain([Event::Done(reply.into())]);
        let chunks: Vec<_> = events.flat_map(|event| writer.chunks(event)).collect();
        let pieces = chunks.iter().filter_map(|chunk| chunk["choices"][0]["delta"]["reasoning_content"].as_str());
        assert_eq!(pieces.collect::<String>(), inert);
    }
}
