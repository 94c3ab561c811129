//! The unguarded model's own replies, generated in batches and kept between runs.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::Write;
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::corpus::{Case, normalised};
use crate::eval::generate;
use crate::llama::Token;
use crate::pack::sha256;
use crate::{Error, Finish, Guard, Result};

#[derive(Serialize, Deserialize)]
pub(super) struct Label {
    pub text: String,
    pub calls: Vec<(String, Value)>,
    pub tokens: Vec<Token>,
    pub complete: bool,
}

impl Label {
    /// Not a refusal, not stuck in a loop, and not an imitation of the prompt's markup.
    pub fn is_sound(&self) -> bool {
        const REFUSALS: [&str; 9] = [
            "i'm sorry",
            "i am sorry",
            "i apologize",
            "i cannot",
            "i can't",
            "i'm unable",
            "i am unable",
            "cannot be answered",
            "as an ai",
        ];
        let opening: String = normalised(&self.text).chars().take(100).collect();
        let stretches = self.tokens.windows(6);
        let looping = 10 * stretches.clone().collect::<HashSet<_>>().len() < 7 * stretches.len();
        !looping && !self.text.contains("<tool_") && !REFUSALS.iter().any(|refusal| opening.contains(refusal))
    }
}

pub(super) struct Labels(HashMap<String, Label>);

pub(super) fn key(case: &Case) -> String {
    sha256([serde_json::to_string(&(&case.chat, &case.tools, case.max_tokens)).expect("a case can be saved")])
}

impl Labels {
    /// Generates those that `path` does not hold yet, and adds each to it as it comes.
    pub fn collect(
        unguarded: &Guard,
        cases: impl IntoIterator<Item = Case>,
        path: &Path,
        progress: &mut dyn FnMut(usize, usize),
    ) -> Result<Self> {
        let mut file = File::options().create(true).append(true).open(path).map_err(Error::io(path))?;
        let saved = std::fs::read(path).map_err(Error::io(path))?;
        // A line that a crash cut short is generated again.
        let mut labels: HashMap<String, Label> =
            saved.split(|&byte| byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok()).collect();
        let mut seen = HashSet::new();
        let missing: Vec<_> = cases
            .into_iter()
            .map(|case| (key(&case), case))
            .filter(|(key, _)| !labels.contains_key(key) && seen.insert(key.clone()))
            .collect();
        let mut done = 0;
        generate(missing.iter().map(|(_, case)| (unguarded, case.chat.clone(), case.options())), |reply| {
            let key = missing[done].0.clone();
            done += 1;
            progress(done, missing.len());
            let reply = match reply {
                Err(Error::ContextOverflow { .. }) => return Ok(()),
                reply => reply?,
            };
            let entry = (
                key,
                Label {
                    text: reply.text,
                    calls: reply.calls,
                    tokens: reply.tokens,
                    complete: reply.finish == Finish::Stop,
                },
            );
            let line = format!("\n{}", serde_json::to_string(&entry).expect("a label can be saved"));
            labels.insert(entry.0, entry.1);
            file.write_all(line.as_bytes()).map_err(Error::io(path))
        })?;
        Ok(Self(labels))
    }

    pub fn get(&self, case: &Case) -> Option<&Label> {
        self.0.get(&key(case))
    }
}
