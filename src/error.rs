use std::path::{Path, PathBuf};

/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Everything that can go wrong. Each message names the cause and, where there is one, the remedy.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file could not be read or written.
    #[error("{}: {cause}", path.display())]
    Io {
        /// The file.
        path: PathBuf,
        /// What the system reported.
        cause: std::io::Error,
    },
    /// A model, pack or data file does not hold what it should.
    #[error("{}: {problem}", path.display())]
    BadFile {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        problem: String,
    },
    /// A model could not be found or fetched.
    #[error("model `{model}`: {problem}")]
    ModelUnavailable {
        /// The model as the caller named it.
        model: String,
        /// Why it is not available.
        problem: String,
    },
    /// No built-in or installed pack fits the model.
    #[error("no delimiter pack fits `{model}`; {remedy}")]
    NoPack {
        /// The model as the caller named it.
        model: String,
        /// How to get a pack, or run without one.
        remedy: String,
    },
    /// The pack was trained for another model.
    #[error("the pack was trained for another model ({trained_for}): {difference}")]
    PackMismatch {
        /// The model that the pack names.
        trained_for: String,
        /// The first difference found.
        difference: String,
    },
    /// The prompt leaves no room for a reply.
    #[error(
        "the prompt is too long: it has at least {tokens} tokens and the context holds {context}, \
         reply included; shorten it or raise the context size"
    )]
    ContextOverflow {
        /// Tokens counted before counting stopped.
        tokens: usize,
        /// The context size.
        context: usize,
    },
    /// The chat template failed, or placed content in a way that cannot be proved.
    #[error("the model's chat template cannot render this conversation: {0}")]
    Template(String),
    /// The conversation, options or tools make no sense as given.
    #[error("{0}")]
    InvalidInput(String),
    /// The reply is not a value of the type that was asked for.
    #[error("the reply is not the requested type: {0}")]
    UntypedReply(String),
    /// llama.cpp or its back end failed.
    #[error("inference failed: {0}")]
    Engine(String),
    /// The trainer cannot work on this model.
    #[error("cannot train: {0}")]
    Training(String),
}

impl Error {
    pub(crate) fn io(path: &Path) -> impl Fn(std::io::Error) -> Self {
        move |cause| Self::Io { path: path.to_owned(), cause }
    }

    pub(crate) fn bad_file(path: &Path, problem: impl ToString) -> Self {
        Self::BadFile { path: path.to_owned(), problem: problem.to_string() }
    }
}
