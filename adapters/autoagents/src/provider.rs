//! The traits that make up an AutoAgents provider.

use autoagents_llm::LLMProvider;
use autoagents_llm::chat::{
    ChatMessage, ChatProvider, ChatResponse, SamplingOverrides, StreamChunk, StreamResponse, StructuredOutputFormat,
    Tool,
};
use autoagents_llm::completion::{CompletionProvider, CompletionRequest, CompletionResponse};
use autoagents_llm::embedding::EmbeddingProvider;
use autoagents_llm::error::LLMError;
use autoagents_llm::models::ModelsProvider;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use ltbd::{Event, async_trait};
use ltbd_adapter::{Guarded, unsupported};

use crate::reply::{self, Response, llm_error};
use crate::request::Request;

type Result<T> = std::result::Result<T, LLMError>;
type Streamed<T> = Result<BoxStream<'static, Result<T>>>;
type Format = Option<StructuredOutputFormat>;

/// A guarded model, as AutoAgents' [`LLMProvider`].
#[derive(Clone, Debug)]
pub struct Model(Guarded);

impl Model {
    /// Takes a [`Guard`](ltbd::Guard), or a [`Guarded`] with a policy for its gate.
    pub fn new(guarded: impl Into<Guarded>) -> Self {
        Self(guarded.into())
    }

    async fn stream<Items>(&self, request: Request<'_>, items: fn(Event) -> Items) -> Streamed<Items::Item>
    where
        Items: IntoIterator<Item: Send, IntoIter: Send> + 'static,
    {
        let (chat, options) = request.translate(&self.0).map_err(llm_error)?;
        let events = self.0.stream(&chat, &options).await.map_err(llm_error)?.map_err(llm_error);
        Ok(events.map_ok(move |event| stream::iter(items(event)).map(Ok)).try_flatten().boxed())
    }
}

#[async_trait]
impl ChatProvider for Model {
    async fn chat_with_tools(
        &self,
        messages: &[ChatMessage],
        tools: Option<&[Tool]>,
        format: Format,
    ) -> Result<Box<dyn ChatResponse>> {
        self.chat_with_tools_and_sampling(messages, tools, format, None).await
    }

    async fn chat_with_tools_and_sampling(
        &self,
        messages: &[ChatMessage],
        tools: Option<&[Tool]>,
        format: Format,
        sampling: Option<&SamplingOverrides>,
    ) -> Result<Box<dyn ChatResponse>> {
        let (chat, options) = Request { messages, tools, format, sampling }.translate(&self.0).map_err(llm_error)?;
        Ok(Box::new(Response(self.0.chat(&chat, &options).await.map_err(llm_error)?)))
    }

    async fn chat_stream(&self, messages: &[ChatMessage], format: Format) -> Streamed<String> {
        self.chat_stream_and_sampling(messages, format, None).await
    }

    async fn chat_stream_and_sampling(
        &self,
        messages: &[ChatMessage],
        format: Format,
        sampling: Option<&SamplingOverrides>,
    ) -> Streamed<String> {
        self.stream(Request { messages, tools: None, format, sampling }, reply::text).await
    }

    async fn chat_stream_struct(
        &self,
        messages: &[ChatMessage],
        tools: Option<&[Tool]>,
        format: Format,
    ) -> Streamed<StreamResponse> {
        self.chat_stream_struct_and_sampling(messages, tools, format, None).await
    }

    async fn chat_stream_struct_and_sampling(
        &self,
        messages: &[ChatMessage],
        tools: Option<&[Tool]>,
        format: Format,
        sampling: Option<&SamplingOverrides>,
    ) -> Streamed<StreamResponse> {
        self.stream(Request { messages, tools, format, sampling }, reply::delta).await
    }

    async fn chat_stream_with_tools(
        &self,
        messages: &[ChatMessage],
        tools: Option<&[Tool]>,
        format: Format,
    ) -> Streamed<StreamChunk> {
        self.stream(Request { messages, tools, format, sampling: None }, reply::chunks).await
    }

    fn model(&self) -> &str {
        self.0.guard().model_name()
    }
}

#[async_trait]
impl CompletionProvider for Model {
    async fn complete(&self, request: &CompletionRequest, format: Format) -> Result<CompletionResponse> {
        let sampling =
            SamplingOverrides { temperature: request.temperature, top_p: None, max_tokens: request.max_tokens };
        let messages = [ChatMessage::user().content(&request.prompt).build()];
        let response = self.chat_and_sampling(&messages, format, Some(&sampling)).await?;
        Ok(CompletionResponse { text: response.to_string() })
    }
}

#[async_trait]
impl EmbeddingProvider for Model {
    async fn embed(&self, _: Vec<String>) -> Result<Vec<Vec<f32>>> {
        Err(llm_error(unsupported("embeddings", "use another provider for them")))
    }
}

impl ModelsProvider for Model {}

impl LLMProvider for Model {}
