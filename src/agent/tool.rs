//! Tools that the agent loop can run.

use std::marker::PhantomData;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{Access, ToolSpec};

/// Any error. Its message goes to the model, sealed like a result.
pub type ToolError = Box<dyn std::error::Error + Send + Sync>;

/// Something that the model can call. Whatever it returns is sealed.
///
/// The pitfall is [`Access`]: a tool that sends anything out, even just a URL or a search query,
/// has effects, since an attacker can make it carry the user's data away.
///
/// ```
/// use ltbd::{Access, Tool, ToolError, ToolSpec, async_trait};
///
/// #[derive(serde::Deserialize, schemars::JsonSchema)]
/// struct Lookup {
///     /// The product's code.
///     code: String,
/// }
///
/// struct Stock;
///
/// #[async_trait]
/// impl Tool for Stock {
///     type Args = Lookup;
///
///     fn spec(&self) -> ToolSpec {
///         ToolSpec::of::<Lookup>("stock", "Counts a product's stock.", Access::ReadOnly)
///     }
///
///     async fn call(&self, args: Lookup) -> Result<String, ToolError> {
///         Ok(format!("{}: 4 left", args.code))
///     }
/// }
/// ```
#[async_trait]
pub trait Tool: Send + Sync + 'static {
    /// Its arguments. Use `serde_json::Value` when the schema is known only at run time.
    type Args: DeserializeOwned + Send;

    /// Its declaration.
    fn spec(&self) -> ToolSpec;

    /// Runs it. A time-out or a cancelled run drops the future.
    async fn call(&self, args: Self::Args) -> Result<String, ToolError>;
}

/// A tool from an async closure. Its schema comes from the closure's argument type.
pub fn tool<A, F>(
    name: &str,
    description: &str,
    access: Access,
    call: impl Fn(A) -> F + Send + Sync + 'static,
) -> impl Tool<Args = A> + 'static
where
    A: DeserializeOwned + JsonSchema + Send + 'static,
    F: Future<Output = Result<String, ToolError>> + Send + 'static,
{
    struct Closure<A, C>(ToolSpec, C, PhantomData<fn(A)>);

    #[async_trait]
    impl<A, C, F> Tool for Closure<A, C>
    where
        A: DeserializeOwned + Send + 'static,
        C: Fn(A) -> F + Send + Sync + 'static,
        F: Future<Output = Result<String, ToolError>> + Send,
    {
        type Args = A;

        fn spec(&self) -> ToolSpec {
            self.0.clone()
        }

        async fn call(&self, args: A) -> Result<String, ToolError> {
            (self.1)(args).await
        }
    }

    Closure(ToolSpec::of::<A>(name, description, access), call, PhantomData)
}

/// A [`Tool`] with its argument type erased.
#[async_trait]
pub(super) trait AnyTool: Send + Sync {
    async fn call_json(&self, arguments: Value) -> Result<String, ToolError>;
}

#[async_trait]
impl<T: Tool> AnyTool for T {
    async fn call_json(&self, arguments: Value) -> Result<String, ToolError> {
        self.call(serde_json::from_value(arguments).map_err(|cause| format!("invalid arguments: {cause}"))?).await
    }
}
