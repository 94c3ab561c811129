//! One remote tool.

use std::borrow::Cow;

use ltbd::{Access, Tool, ToolError, ToolSpec, async_trait};
use rmcp::model::{CallToolRequestParams, JsonObject};
use rmcp::{Peer, RoleClient};

use crate::content::result_text;

/// A tool on an MCP server; see [`tools`](crate::tools). Calls fail once the connection is closed.
#[derive(Clone, Debug)]
pub struct McpTool {
    server: Peer<RoleClient>,
    remote_name: Cow<'static, str>,
    spec: ToolSpec,
}

impl McpTool {
    pub(crate) fn new(server: Peer<RoleClient>, listed: rmcp::model::Tool, access: Access) -> Self {
        let description = listed.description.as_deref().unwrap_or_default();
        let spec = ToolSpec::new(&*listed.name, description, listed.schema_as_json_value(), access).third_party();
        Self { server, remote_name: listed.name, spec }
    }

    /// Puts `prefix` before the name that the model and the approver see. With a prefix for each
    /// server, none can claim a name that you approved for another.
    #[must_use]
    pub fn prefixed(mut self, prefix: &str) -> Self {
        self.spec.name.insert_str(0, prefix);
        self
    }
}

#[async_trait]
impl Tool for McpTool {
    type Args = JsonObject;

    fn spec(&self) -> ToolSpec {
        self.spec.clone()
    }

    async fn call(&self, arguments: JsonObject) -> Result<String, ToolError> {
        let request = CallToolRequestParams::new(self.remote_name.clone()).with_arguments(arguments);
        let result = self.server.call_tool(request).await?;
        let text = result_text(&result);
        if result.is_error == Some(true) { Err(text.into()) } else { Ok(text) }
    }
}
