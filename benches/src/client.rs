//! One request, through each of the interfaces that are timed.

use anyhow::Context;
use ltbd::{Conversation, Guard, Options, Untrusted};
use rig_core::completion::CompletionRequest;
use rig_core::message::{Document, DocumentData, Message, UserContent};
use serde_json::{Value, json};

#[derive(Clone)]
pub struct Turn {
    pub instruction: String,
    pub data: Option<String>,
    /// Every turn but the last has one.
    pub reply: Option<String>,
}

#[derive(Clone)]
pub struct Trace {
    pub system: String,
    pub turns: Vec<Turn>,
}

impl Trace {
    pub fn new(system: &str) -> Self {
        Self { system: system.into(), turns: Vec::new() }
    }

    pub fn ask(mut self, instruction: &str, data: Option<String>) -> Self {
        self.turns.push(Turn { instruction: instruction.into(), data, reply: None });
        self
    }

    pub fn answered(mut self, reply: String) -> Self {
        self.turns.last_mut().expect("something was asked").reply = Some(reply);
        self
    }

    pub fn conversation(&self) -> Conversation {
        self.turns.iter().fold(Conversation::new().system(&self.system), |chat, Turn { instruction, data, reply }| {
            let chat = data.iter().map(Untrusted::new).fold(chat.user(instruction), Conversation::data);
            reply.iter().fold(chat, Conversation::assistant)
        })
    }

    fn rig_request(&self, max_tokens: usize) -> CompletionRequest {
        let mut messages = Vec::new();
        for Turn { instruction, data, reply } in &self.turns {
            let document =
                |text| UserContent::Document(Document { data: DocumentData::Text(text), ..Default::default() });
            let content = [UserContent::text(instruction)].into_iter().chain(data.clone().map(document)).collect();
            messages.push(Message::User { content });
            messages.extend(reply.iter().map(Message::assistant));
        }
        let request = CompletionRequest::new(messages.pop().expect("something was asked"));
        request.preamble(&self.system).messages(messages).temperature(0.0).max_tokens(max_tokens as u64)
    }

    fn peer_request(&self, max_tokens: usize) -> peer_rig::completion::CompletionRequest {
        use peer_rig::{completion::CompletionRequest, message::Message};
        let mut messages = Vec::new();
        for Turn { instruction, data, reply } in &self.turns {
            messages.push(Message::user(data.iter().fold(instruction.clone(), |text, data| text + "\n\n" + data)));
            messages.extend(reply.iter().map(Message::assistant));
        }
        let request = CompletionRequest::new(messages.pop().expect("something was asked"));
        request.preamble(&self.system).messages(messages).temperature(0.0).max_tokens(max_tokens as u64)
    }

    fn http_body(&self, max_tokens: usize) -> Value {
        let mut messages = vec![json!({ "role": "system", "content": self.system })];
        for Turn { instruction, data, reply } in &self.turns {
            let data = data.iter().map(|data| json!({ "type": "text", "text": data, "untrusted": true }));
            let content: Value = [json!({ "type": "text", "text": instruction })].into_iter().chain(data).collect();
            messages.push(json!({ "role": "user", "content": content }));
            messages.extend(reply.iter().map(|reply| json!({ "role": "assistant", "content": reply })));
        }
        json!({ "model": "local", "messages": messages, "temperature": 0, "max_tokens": max_tokens })
    }
}

pub struct Answer {
    pub text: String,
    pub prompt_tokens: usize,
    pub reply_tokens: usize,
}

impl Answer {
    fn from_rig(text: String, prompt_tokens: Option<u64>, reply_tokens: Option<u64>) -> Self {
        let count = |tokens: Option<u64>| tokens.unwrap_or(0) as usize;
        Self { text, prompt_tokens: count(prompt_tokens), reply_tokens: count(reply_tokens) }
    }
}

pub enum Client {
    Library(Guard),
    Rig(Box<ltbd_rig::Model>),
    Http(reqwest::Client, String),
    Peer(rig_llama_cpp::Client),
}

impl Client {
    pub fn peer(path: &str, context: usize) -> anyhow::Result<Self> {
        Ok(Self::Peer(rig_llama_cpp::Client::builder(path).n_ctx(context as u32).build()?))
    }

    pub async fn complete(&self, trace: &Trace, max_tokens: usize) -> anyhow::Result<Answer> {
        Ok(match self {
            Self::Library(guard) => {
                let reply = guard
                    .chat_with(&trace.conversation(), &Options { max_tokens: Some(max_tokens), ..Options::default() })
                    .await?;
                Answer {
                    text: reply.text,
                    prompt_tokens: reply.usage.prompt_tokens,
                    reply_tokens: reply.usage.completion_tokens,
                }
            }
            Self::Rig(model) => {
                let reply = model.call(trace.rig_request(max_tokens)).await?;
                Answer::from_rig(reply.text(), reply.usage.input_tokens, reply.usage.output_tokens)
            }
            Self::Peer(client) => {
                let reply = client.completion_model("local").call(trace.peer_request(max_tokens)).await?;
                Answer::from_rig(reply.text(), reply.usage.input_tokens, reply.usage.output_tokens)
            }
            Self::Http(client, url) => {
                let body: Value = client
                    .post(url)
                    .json(&trace.http_body(max_tokens))
                    .send()
                    .await?
                    .error_for_status()?
                    .json()
                    .await?;
                let count = |key: &str| body["usage"][key].as_u64().map(|count| count as usize).context("no usage");
                let text = body["choices"][0]["message"]["content"].as_str().unwrap_or_default().into();
                Answer { text, prompt_tokens: count("prompt_tokens")?, reply_tokens: count("completion_tokens")? }
            }
        })
    }
}
