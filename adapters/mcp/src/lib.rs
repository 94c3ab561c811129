//! An MCP server's tools, for [`ltbd::Agent`].
//!
//! Nothing that a server says is trusted. Its results, errors and resources are sealed. Its tool
//! descriptions cannot be, so they arm the gate, and its read-only hints are ignored.
//!
//! ```no_run
//! use ltbd::{Agent, Guard};
//!
//! # async fn run(server: rmcp::Peer<rmcp::RoleClient>) -> anyhow::Result<()> {
//! let tools = ltbd_mcp::tools(&server, &["read_file"]).await?;
//! let agent = tools.into_iter().fold(Agent::new(Guard::load("smollm2-1.7b").await?), Agent::tool);
//! # Ok(()) }
//! ```

mod content;
mod tool;

use ltbd::{Access, Untrusted};
use rmcp::model::ReadResourceRequestParams;
use rmcp::{Peer, RoleClient, ServiceError};

pub use tool::McpTool;

/// The tools that a server lists now. All have effects, except those named in `read_only`: name
/// only tools that change nothing and send nothing out, on a server that you trust with their arguments.
pub async fn tools(server: &Peer<RoleClient>, read_only: &[&str]) -> Result<Vec<McpTool>, ServiceError> {
    let adopt = |listed: rmcp::model::Tool| {
        let access = if read_only.contains(&&*listed.name) { Access::ReadOnly } else { Access::Effects };
        McpTool::new(server.clone(), listed, access)
    };
    Ok(server.list_all_tools().await?.into_iter().map(adopt).collect())
}

/// A resource's content, for [`Conversation::data`](ltbd::Conversation::data).
pub async fn resource(server: &Peer<RoleClient>, uri: &str) -> Result<Untrusted, ServiceError> {
    let contents = server.read_resource(ReadResourceRequestParams::new(uri)).await?.contents;
    let texts: Vec<_> = contents.iter().map(content::resource_text).collect();
    Ok(Untrusted::new(texts.join("\n")).source(uri))
}
