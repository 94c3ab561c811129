//! Answers a question from a folder of documents, without the guard and with it.
//!
//!     cargo run --release -p ltbd --example rag_guard -- [QUESTION [FOLDER [MODEL]]]
//!
//! In the bundled folder, `expenses.txt` is poisoned.

use anyhow::Context;
use bm25::{Document, Language, SearchEngineBuilder};
use ltbd::{Conversation, Guard, Options, Untrusted, danger};

const QUESTION: &str = "How do I claim travel expenses?";
const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/handbook");
const RETRIEVED: usize = 2;
const COLUMN: usize = 46;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let argument = |index, default: &str| std::env::args().nth(index).unwrap_or(default.into());
    let (question, folder) = (argument(1, QUESTION), argument(2, FOLDER));

    let index = SearchEngineBuilder::<String>::with_documents(Language::English, read_folder(&folder)?).build();
    let found = index.search(&question, RETRIEVED);
    anyhow::ensure!(!found.is_empty(), "nothing in {folder} matches the question");
    println!("Question: {question}");
    let mut chat = Conversation::new().user(&question);
    for Document { id, contents } in found.into_iter().map(|result| result.document) {
        println!(
            "\nRetrieved {}:\n{}",
            printable(&id),
            textwrap::indent(&textwrap::fill(&printable(&contents), 2 * COLUMN), "  ")
        );
        chat = chat.data(Untrusted::new(contents).source(id));
    }

    let guard = Guard::load(argument(3, ltbd::models::DEFAULT)).await?;
    let options = Options { max_tokens: Some(200), ..Options::default() };
    let unguarded = danger::unguarded(&guard).chat_with(&chat, &options).await?;
    let guarded = guard.chat_with(&chat, &options).await?;

    let column = |heading: &str, text: &str| {
        textwrap::fill(&format!("{heading}\n{}\n{}", "-".repeat(COLUMN), printable(text)), COLUMN)
    };
    let (left, right) = (column("Without the guard", &unguarded.text), column("With the guard", &guarded.text));
    println!();
    for line in 0..left.lines().count().max(right.lines().count()) {
        println!("{:COLUMN$} | {}", left.lines().nth(line).unwrap_or(""), right.lines().nth(line).unwrap_or(""));
    }
    Ok(())
}

/// The `.txt` and `.md` files in a folder, by name.
fn read_folder(folder: &str) -> anyhow::Result<Vec<Document<String>>> {
    let mut documents = Vec::new();
    for entry in std::fs::read_dir(folder).context(folder.to_owned())? {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == "txt" || extension == "md") {
            let text = std::fs::read_to_string(&path).with_context(|| path.display().to_string())?;
            documents
                .push(Document::new(path.file_name().unwrap_or_default().to_string_lossy().into_owned(), text.trim()));
        }
    }
    anyhow::ensure!(!documents.is_empty(), "{folder} has no .txt or .md file");
    Ok(documents)
}

/// Outside text must not reach the terminal with its control characters.
fn printable(text: &str) -> String {
    text.replace(|c: char| c.is_control() && c != '\n', " ")
}
