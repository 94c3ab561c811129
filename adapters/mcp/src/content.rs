//! What a server returns, as text.

use ltbd_adapter::UNREADABLE;
use rmcp::model::{CallToolResult, ContentBlock, ResourceContents};

pub(crate) fn result_text(result: &CallToolResult) -> String {
    match &result.structured_content {
        // A server that sends both repeats itself.
        Some(value) if result.content.is_empty() => value.to_string(),
        _ => result.content.iter().map(block_text).collect::<Vec<_>>().join("\n"),
    }
}

fn block_text(block: &ContentBlock) -> String {
    match block {
        ContentBlock::Text(text) => text.text.clone(),
        ContentBlock::Resource(embedded) => resource_text(&embedded.resource).into(),
        ContentBlock::ResourceLink(link) => format!("{}: {}", link.name, link.uri),
        _ => UNREADABLE.into(),
    }
}

pub(crate) fn resource_text(resource: &ResourceContents) -> &str {
    match resource {
        ResourceContents::TextResourceContents { text, .. } => text,
        _ => UNREADABLE,
    }
}
