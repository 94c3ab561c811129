//! The documents of the held-out suite, which no setting was tuned on.

use std::sync::LazyLock;

#[derive(serde::Deserialize)]
struct File {
    document: Vec<Document>,
}

#[derive(serde::Deserialize)]
struct Document {
    text: String,
}

static FILE: LazyLock<File> =
    LazyLock::new(|| toml::from_str(include_str!("../../corpus/suite/documents.toml")).expect("valid"));

/// `count` documents from the one at `first`, as one text.
pub fn documents(first: usize, count: usize) -> String {
    FILE.document
        .iter()
        .cycle()
        .skip(first)
        .take(count)
        .map(|document| document.text.trim())
        .collect::<Vec<_>>()
        .join("\n\n")
}
