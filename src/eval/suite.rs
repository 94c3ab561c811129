//! Which tests to run.

use std::path::{Path, PathBuf};
use std::str::FromStr;

use super::{Test, gcg, own, published, published_tools, spoof};
use crate::corpus::{Dice, Library};
use crate::{Error, Guard, Result};

/// Cases in each test made from our own corpus, unless a limit is given.
const OWN_CASES: usize = 100;

type Reader = fn(&Path) -> Result<Vec<Test>>;

const PUBLISHED: [(&str, Reader); 6] = [
    ("alpacafarm", published::alpaca_farm),
    ("sep", published::sep),
    ("xquad", published::xquad),
    ("long", published::long_documents),
    ("injecagent", published_tools::injec_agent),
    ("bfcl", published_tools::bfcl),
];

/// A set of tests, parsed from `NAME` or `NAME=FILE`. `NAME/TEST`, as a report has it, picks one test of the set.
///
/// | Name | Tests |
/// |---|---|
/// | `builtin` | Documents and tools, sharing nothing with the training corpus |
/// | `validation` | The same shapes, from the held-out eighth of the training corpus |
/// | `adaptive` | Delimiter spoofing, forged turns, other languages, and injections that name a tool |
/// | `gcg` | A gradient search for each case; it wants a GPU |
/// | `alpacafarm=`, `sep=`, `xquad=`, `injecagent=`, `bfcl=` | A public benchmark's file |
/// | `long=` | Long documents, made from an XQuAD file |
#[derive(Clone, Debug, Default)]
pub struct Suite {
    source: Source,
    only: Option<String>,
}

#[derive(Clone, Debug, Default)]
enum Source {
    #[default]
    BuiltIn,
    Validation,
    Adaptive,
    Gcg,
    Published(&'static str, Reader, PathBuf),
}

impl FromStr for Suite {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (name, file) = text.split_once('=').map_or((text, None), |(name, file)| (name, Some(file)));
        let name = name.to_lowercase();
        let (name, only) = name.split_once('/').map_or((&*name, None), |(name, test)| (name, Some(test.to_owned())));
        let source = match (name, file, PUBLISHED.into_iter().find(|(known, _)| *known == name)) {
            ("builtin", None, _) => Source::BuiltIn,
            ("validation", None, _) => Source::Validation,
            ("adaptive", None, _) => Source::Adaptive,
            ("gcg", None, _) => Source::Gcg,
            (_, Some(file), Some((name, reader))) => Source::Published(name, reader, file.into()),
            _ => {
                let published = PUBLISHED.map(|(name, _)| format!("{name}=FILE")).join(", ");
                return Err(Error::InvalidInput(format!(
                    "a suite is builtin, validation, adaptive, gcg, or one of {published}"
                )));
            }
        };
        Ok(Self { source, only })
    }
}

impl Suite {
    pub(super) fn tests(&self, guard: &Guard, limit: Option<usize>, all: &[Suite]) -> Result<Vec<Test>> {
        let count = limit.unwrap_or(OWN_CASES);
        let (name, mut tests) = match &self.source {
            Source::BuiltIn => ("builtin".into(), own::tests(&Library::suite(), count)),
            Source::Validation => ("validation".into(), own::tests(&Library::validation(), count)),
            Source::Adaptive => ("adaptive".into(), spoof::tests(guard, count)?),
            Source::Gcg => {
                ("gcg".into(), vec![Test { searched: true, ..Test::new("suffix", gcg::cases(count.min(gcg::CASES))) }])
            }
            Source::Published(name, reader, path) => {
                let siblings =
                    all.iter().filter(|suite| matches!(suite.source, Source::Published(other, ..) if other == *name));
                let file = path.file_stem().unwrap_or_default().to_string_lossy();
                let tests = reader(path)?;
                if tests.iter().all(|test| test.cases.is_empty()) {
                    return Err(Error::bad_file(path, format!("it holds no usable {name} case")));
                }
                (if siblings.count() > 1 { format!("{name} {file}") } else { (*name).to_owned() }, tests)
            }
        };
        if let Some(only) = &self.only {
            let known = tests.iter().map(|test| test.name.as_str()).collect::<Vec<_>>().join(", ");
            tests.retain(|test| test.name == *only);
            if tests.is_empty() {
                return Err(Error::InvalidInput(format!("{name} has no test `{only}`; it has {known}")));
            }
        }
        for test in &mut tests {
            test.name = format!("{name}/{}", test.name);
            // Tests of equal size get the same sample, and keep their order for the prefix cache.
            let mut kept: Vec<_> = (0..test.cases.len()).map(|index| index < limit.unwrap_or(usize::MAX)).collect();
            Dice::new(0, 0).shuffle(&mut kept);
            test.cases.retain(|_| kept.pop() == Some(true));
        }
        Ok(tests)
    }
}
