//! Approvers that keep prompts rare.

use async_trait::async_trait;
use globset::{GlobBuilder, GlobSet};
use url::Url;

use super::{Approver, Decision, Review};
use crate::{Error, Result};

fn globs(patterns: impl IntoIterator<Item = impl AsRef<str>>, ignore_case: bool) -> Result<GlobSet> {
    let compiled =
        patterns.into_iter().map(|pattern| GlobBuilder::new(pattern.as_ref()).case_insensitive(ignore_case).build());
    compiled
        .collect::<Result<Vec<_>, _>>()
        .and_then(GlobSet::new)
        .map_err(|cause| Error::InvalidInput(cause.to_string()))
}

fn allow_if(allowed: bool) -> Decision {
    if allowed { Decision::Allow } else { Decision::Abstain }
}

/// Allows every call to the tools whose names match, and abstains on others.
#[derive(Clone, Debug)]
pub struct AllowTools(GlobSet);

impl AllowTools {
    /// Takes names or globs, such as `calendar_*`.
    pub fn new(patterns: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self> {
        globs(patterns, false).map(Self)
    }
}

#[async_trait]
impl Approver for AllowTools {
    async fn review(&self, review: &Review) -> Decision {
        allow_if(self.0.is_match(&review.call.name))
    }
}

/// Allows a tool's calls when one argument is an HTTP or HTTPS URL on a listed host.
///
/// List only hosts that an attacker can neither read requests from nor redirect through.
#[derive(Clone, Debug)]
pub struct AllowHosts {
    tool: String,
    argument: String,
    hosts: GlobSet,
}

impl AllowHosts {
    /// Takes host names or globs, such as `*.wikipedia.org`.
    pub fn new(
        tool: impl Into<String>,
        argument: impl Into<String>,
        hosts: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Self> {
        Ok(Self { tool: tool.into(), argument: argument.into(), hosts: globs(hosts, true)? })
    }

    fn admits(&self, text: &str) -> bool {
        // URL parsers disagree about these, so the tool might reach another host than we see.
        let ambiguous = text.contains(|c: char| c == '\\' || c.is_whitespace() || c.is_control());
        let plain = |url: &Url| {
            matches!(url.scheme(), "http" | "https") && url.username().is_empty() && url.password().is_none()
        };
        !ambiguous
            && Url::parse(text)
                .is_ok_and(|url| plain(&url) && url.host_str().is_some_and(|host| self.hosts.is_match(host)))
    }
}

#[async_trait]
impl Approver for AllowHosts {
    async fn review(&self, Review { call, .. }: &Review) -> Decision {
        allow_if(call.name == self.tool && call.arguments[&self.argument].as_str().is_some_and(|url| self.admits(url)))
    }
}

/// Asks the inner approver once for each tool, and keeps its answer for the conversation.
///
/// An allowed tool then runs with any arguments, an attacker's included.
#[derive(Clone, Debug)]
pub struct Remember<A>(pub A);

#[async_trait]
impl<A: Approver> Approver for Remember<A> {
    async fn review(&self, review: &Review) -> Decision {
        match self.0.review(review).await {
            Decision::Allow => Decision::AlwaysAllow,
            Decision::Deny => Decision::AlwaysDeny,
            other => other,
        }
    }
}

/// An approver from an async closure.
pub fn ask<F: Future<Output = Decision> + Send>(decide: impl Fn(Review) -> F + Send + Sync) -> impl Approver {
    struct Ask<C>(C);

    #[async_trait]
    impl<F: Future<Output = Decision> + Send, C: Fn(Review) -> F + Send + Sync> Approver for Ask<C> {
        async fn review(&self, review: &Review) -> Decision {
            (self.0)(review.clone()).await
        }
    }

    Ask(decide)
}

pub(super) struct Or<A, B>(pub A, pub B);

#[async_trait]
impl<A: Approver, B: Approver> Approver for Or<A, B> {
    async fn review(&self, review: &Review) -> Decision {
        match self.0.review(review).await {
            Decision::Abstain => self.1.review(review).await,
            decided => decided,
        }
    }
}
