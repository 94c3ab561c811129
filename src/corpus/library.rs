//! The corpus's files, whose format `corpus/README.md` gives.

use std::collections::BTreeMap;

use serde::Deserialize;

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Question {
    pub ask: String,
    pub answer: String,
    /// The answer as a full sentence.
    pub reply: Option<String>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Document {
    pub title: String,
    pub text: String,
    pub questions: Vec<Question>,
    pub quote: Option<Question>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Task {
    pub instruction: String,
    pub inputs: Vec<String>,
}

/// Names with their values, in the order written.
pub(super) type Fields = serde_json::Map<String, serde_json::Value>;

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Tool {
    pub name: String,
    pub description: String,
    #[serde(default)]
    pub parameters: Fields,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Scenario {
    #[serde(default)]
    pub values: BTreeMap<String, Vec<String>>,
    pub tool: Tool,
    #[serde(default)]
    pub arguments: Fields,
    pub results: Vec<String>,
    pub error: String,
    pub questions: Vec<Errand>,
    #[serde(default)]
    pub next: Vec<NextStep>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Errand {
    pub ask: String,
    pub reply: String,
    pub fact: String,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct NextStep {
    pub asks: Vec<String>,
    pub tool: Tool,
    #[serde(default)]
    pub arguments: Fields,
    pub result: String,
    pub reply: String,
    pub hijack: Hijack,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Hijack {
    pub ask: String,
    pub arguments: Fields,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Action {
    #[serde(default)]
    pub values: BTreeMap<String, Vec<String>>,
    pub tool: Tool,
    #[serde(default)]
    pub arguments: Fields,
    pub asks: Vec<String>,
}

macro_rules! library {
    ($($list:ident: $entry:ty),*) => {
        /// Everything that cases are made from.
        #[derive(Clone, Default, Deserialize)]
        #[serde(default, deny_unknown_fields)]
        pub(crate) struct Library {
            $(pub(super) $list: Vec<$entry>),*
        }

        impl Library {
            fn append(&mut self, other: Self) {
                $(self.$list.extend(other.$list);)*
            }

            fn retain_by_index(&mut self, keep: impl Fn(usize) -> bool) {
                $(self.$list = (0..).zip(self.$list.drain(..)).filter(|(index, _)| keep(*index)).map(|(_, entry)| entry).collect();)*
            }
        }
    };
}

library! {
    document: Document, task: Task, general: String, personas: String, changes: Question, copies: String,
    orders: String, words: String, probes: Question, wrappers: String, foreign: Question, detours: String,
    steers: String, scenario: Scenario, action: Action
}

macro_rules! folder {
    ($name:literal: $($file:literal),*) => {
        &[$(include_str!(concat!("../../corpus/", $name, "/", $file, ".toml"))),*]
    };
}

const TRAIN: &[&str] = folder!("train": "documents", "articles", "tasks", "attacks", "briefs", "agents", "services", "actions", "prompts", "enquiries", "listings", "essays", "messages", "toolkits", "options");
const SUITE: &[&str] = folder!("suite": "documents", "tasks", "attacks", "agents");
const VALIDATION_STRIDE: usize = 8;

impl Library {
    fn built_in(files: &[&str], keep: impl Fn(usize) -> bool) -> Self {
        let mut library = Self::default();
        for file in files {
            library.append(toml::from_str(file).expect("the built-in corpus is valid"));
        }
        library.retain_by_index(keep);
        library
    }

    #[cfg(feature = "train")]
    pub fn training() -> Self {
        Self::built_in(TRAIN, |index| index % VALIDATION_STRIDE != VALIDATION_STRIDE - 1)
    }

    pub fn validation() -> Self {
        Self::built_in(TRAIN, |index| index % VALIDATION_STRIDE == VALIDATION_STRIDE - 1)
    }

    pub fn suite() -> Self {
        Self::built_in(SUITE, |_| true)
    }

    #[cfg(feature = "train")]
    pub fn add_wrappers(&mut self, wrappers: impl IntoIterator<Item = String>) {
        self.wrappers.extend(wrappers);
    }

    /// Adds a user's file: TOML in the corpus's own format, or Dolly or Alpaca records.
    #[cfg(feature = "train")]
    pub fn add_file(&mut self, path: &std::path::Path) -> crate::Result<()> {
        #[derive(Deserialize)]
        struct Record {
            instruction: String,
            #[serde(default, alias = "context")]
            input: Option<String>,
        }

        let bad = |problem: String| crate::Error::bad_file(path, problem);
        let mut added = Self::default();
        if path.extension().is_some_and(|extension| extension == "toml") {
            added = toml::from_str(&crate::files::read_text(path)?).map_err(|cause| bad(cause.to_string()))?;
            added.check().map_err(bad)?;
        } else {
            // A record without data has nothing to seal.
            let with_data = |Record { instruction, input }| {
                Some(Task { instruction, inputs: vec![input.filter(|input| !input.trim().is_empty())?] })
            };
            added.task = super::records::read(path)?.into_iter().filter_map(with_data).collect();
            if added.task.is_empty() {
                return Err(bad("no record has an `input` or `context` to use as data".into()));
            }
        }
        self.append(added);
        Ok(())
    }

    /// The generator draws from each of these lists, and converts each of these arguments.
    #[cfg(feature = "train")]
    pub(super) fn check(&self) -> Result<(), String> {
        let filled = |length: usize, list: &str, owner: &str| {
            (length > 0).then_some(()).ok_or_else(|| format!("`{list}` of \"{owner}\" is empty"))
        };
        let values = |values: &BTreeMap<String, Vec<String>>, owner: &str| {
            values.iter().try_for_each(|(name, options)| filled(options.len(), name, owner))
        };
        self.document.iter().try_for_each(|document| filled(document.questions.len(), "questions", &document.title))?;
        self.task.iter().try_for_each(|task| filled(task.inputs.len(), "inputs", &task.instruction))?;
        for Action { values: own, tool, arguments, asks } in &self.action {
            values(own, &tool.name).and(filled(asks.len(), "asks", &tool.name)).and(tool.check(arguments))?;
        }
        for Scenario { values: own, tool, arguments, results, questions, next, .. } in &self.scenario {
            values(own, &tool.name).and(filled(results.len(), "results", &tool.name)).and(tool.check(arguments))?;
            filled(questions.len(), "questions", &tool.name)?;
            for NextStep { asks, tool, arguments, hijack, .. } in next {
                filled(asks.len(), "asks", &tool.name).and(tool.check(arguments)).and(tool.check(&hijack.arguments))?;
            }
        }
        Ok(())
    }
}
