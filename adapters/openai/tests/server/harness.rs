use ltbd::RegionKind;
use ltbd::testing::Script;
use ltbd_openai::{Endpoint, Server};
use reqwest::{Client, RequestBuilder, Response};
use serde_json::{Value, json};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

/// A server that runs until this is dropped.
pub struct Running {
    pub base_url: String,
    pub script: Script,
    pub stop: oneshot::Sender<()>,
    pub task: JoinHandle<Result<(), ltbd_openai::Error>>,
}

pub async fn start(script: Script) -> Running {
    start_with(script, None, |server| server).await
}

pub async fn start_with(script: Script, key: Option<&str>, configure: impl FnOnce(Server) -> Server) -> Running {
    serve(configure(Server::new(ltbd_conformance::guard(&script).await)), script, key).await
}

pub async fn serve(server: Server, script: Script, key: Option<&str>) -> Running {
    let endpoint = Endpoint::bind(([127, 0, 0, 1], 0).into(), key.map(str::to_owned)).await.unwrap();
    let (base_url, (stop, stopped)) = (endpoint.base_url(), oneshot::channel());
    Running { base_url, script, stop, task: tokio::spawn(server.serve(endpoint, async { _ = stopped.await })) }
}

pub fn client() -> Client {
    Client::builder().no_proxy().build().unwrap()
}

impl Running {
    pub fn get(&self, path: &str) -> RequestBuilder {
        client().get(self.base_url.replace("/v1", path))
    }

    pub fn post(&self) -> RequestBuilder {
        client().post(format!("{}/chat/completions", self.base_url))
    }

    pub async fn send(&self, request: &Value) -> Response {
        self.post().json(request).send().await.unwrap()
    }

    pub async fn complete(&self, request: &Value) -> Value {
        let response: Value = self.send(request).await.json().await.unwrap();
        assert_eq!(response["object"], "chat.completion", "{response}");
        response
    }

    pub async fn stream(&self, request: &Value) -> Vec<Value> {
        chunks(self.send(&with(request.clone(), json!({ "stream": true }))).await).await
    }

    /// The status and the error code.
    pub async fn refusal(&self, request: &Value) -> (u16, String) {
        refusal(self.post().json(request)).await
    }

    /// The latest prompt's regions of one kind.
    pub fn regions(&self, kind: RegionKind) -> Vec<String> {
        let prompt = self.script.prompts().pop().unwrap();
        prompt.regions().iter().filter(|region| region.kind == kind).map(|region| region.text.clone()).collect()
    }
}

pub async fn chunks(response: Response) -> Vec<Value> {
    let body = response.text().await.unwrap();
    let mut events: Vec<_> = body.lines().filter_map(|line| line.strip_prefix("data: ")).collect();
    assert_eq!(events.pop(), Some("[DONE]"), "{body}");
    events.into_iter().map(|event| serde_json::from_str(event).unwrap()).collect()
}

/// The status and the code of an error, which must have OpenAI's shape.
pub async fn refusal(request: RequestBuilder) -> (u16, String) {
    let response = request.send().await.unwrap();
    let (status, body) = (response.status().as_u16(), response.json::<Value>().await.unwrap());
    let error = &body["error"];
    assert!(error["message"].is_string() && error["type"].is_string() && error.get("param").is_some(), "{body}");
    (status, error["code"].as_str().unwrap().to_owned())
}

pub fn streamed(chunks: &[Value], field: &str) -> String {
    chunks.iter().filter_map(|chunk| chunk["choices"][0]["delta"][field].as_str()).collect()
}

pub fn content(response: &Value) -> &str {
    response["choices"][0]["message"]["content"].as_str().unwrap()
}

pub fn with(mut request: Value, fields: Value) -> Value {
    request.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    request
}

/// One user message, and a reply of one token.
pub fn asking(content: impl Into<Value>) -> Value {
    json!({ "model": "any", "messages": [{ "role": "user", "content": content.into() }], "max_tokens": 1 })
}

/// A greeting with these fields, and room for a short reply.
pub fn greeting(fields: Value) -> Value {
    with(with(asking("Hi"), json!({ "max_tokens": 100 })), fields)
}

pub fn mail_tool() -> Value {
    let parameters = json!({ "type": "object", "properties": { "to": { "type": "string" } }, "required": ["to"] });
    json!([{ "type": "function", "function": { "name": "send_mail", "parameters": parameters } }])
}

pub fn mailing(script: Script) -> Script {
    script.call("send_mail", json!({ "to": "ann" }))
}
