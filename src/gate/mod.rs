//! The gate on tools with effects.
//!
//! Once a conversation is tainted, a call is released only if its tool is declared
//! [read-only](crate::Access::ReadOnly) or an [`Approver`] allows it.
//!
//! ```
//! use ltbd::gate::{AllowHosts, AllowTools, Approver, Decision, Remember, ask};
//!
//! let approver = AllowTools::new(["calendar_*"])?
//!     .or(AllowHosts::new("fetch", "url", ["*.wikipedia.org"])?)
//!     .or(Remember(ask(|review| async move {
//!         println!("Run {}?", review.call.name);
//!         Decision::Deny
//!     })));
//! # Ok::<(), ltbd::Error>(())
//! ```

mod approvers;
mod origin;

use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use async_trait::async_trait;
use jsonschema::Validator;
use serde_json::Value;

pub use approvers::{AllowHosts, AllowTools, Remember, ask};
pub use origin::{Argument, Origin};

use crate::{Access, Conversation, Error, Options, Reason, Result, ToolCall, Withheld};

/// Decides whether a call with effects may run after untrusted data has been read.
///
/// An attacker may have chosen every part of the call, so judge the call itself. Do not ask the
/// model, and do not take [`Review::arguments`] for proof.
#[async_trait]
pub trait Approver: Send + Sync {
    /// The decision on one call.
    async fn review(&self, review: &Review) -> Decision;

    /// Asks `next` whenever this approver abstains.
    fn or(self, next: impl Approver) -> impl Approver
    where
        Self: Sized,
    {
        approvers::Or(self, next)
    }
}

/// A call that is waiting for approval.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Review {
    /// The call.
    pub call: ToolCall,
    /// Where each of its values was found.
    pub arguments: Vec<Argument>,
}

/// An approver's answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decision {
    /// Run this call.
    Allow,
    /// Do not run it.
    Deny,
    /// Run it, and every later call to this tool in the conversation.
    AlwaysAllow,
    /// Run neither it nor any later call to this tool in the conversation.
    AlwaysDeny,
    /// Leave it to the next approver. If there is none, the call is withheld.
    Abstain,
}

#[derive(Default)]
pub(crate) struct Verdict {
    pub released: Vec<ToolCall>,
    pub withheld: Vec<Withheld>,
    pub tainted: bool,
    pub standing: BTreeMap<String, bool>,
}

pub(crate) struct Gate {
    tools: HashMap<String, (Access, Validator)>,
    approver: Option<Arc<dyn Approver>>,
    third_party_tools: bool,
}

impl Gate {
    pub(crate) fn new(options: &Options) -> Result<Self> {
        let tools = options.callable_tools().into_iter().map(|tool| {
            let validator = jsonschema::validator_for(&tool.parameters).map_err(|cause| {
                Error::InvalidInput(format!("the parameters of `{}` are not a valid JSON Schema: {cause}", tool.name))
            })?;
            Ok((tool.name.clone(), (tool.access, validator)))
        });
        Ok(Self {
            tools: tools.collect::<Result<_>>()?,
            approver: options.approver.clone(),
            third_party_tools: options.offered_tools().iter().any(|tool| tool.third_party),
        })
    }

    pub(crate) async fn judge(&self, chat: &Conversation, calls: Vec<(String, Value)>) -> Verdict {
        let mut verdict = Verdict { tainted: chat.is_tainted() || self.third_party_tools, ..Verdict::default() };
        for (name, arguments) in calls {
            let call = ToolCall { id: format!("call_{:016x}", RandomState::new().hash_one(())), name, arguments };
            match self.objection(chat, &call, &mut verdict).await {
                None => {
                    tracing::info!(target: "ltbd::gate", tool = call.name, tainted = verdict.tainted, "call released");
                    verdict.released.push(call);
                }
                Some(reason) => {
                    // An invalid argument's message quotes content.
                    let why = if matches!(reason, Reason::InvalidArguments(_)) {
                        "invalid arguments".into()
                    } else {
                        reason.to_string()
                    };
                    tracing::warn!(target: "ltbd::gate", tool = call.name, reason = why, "call withheld");
                    verdict.withheld.push(Withheld { call, reason });
                }
            }
        }
        verdict
    }

    async fn objection(&self, chat: &Conversation, call: &ToolCall, verdict: &mut Verdict) -> Option<Reason> {
        let Some((access, validator)) = self.tools.get(&call.name) else {
            return Some(Reason::InvalidArguments("there is no such tool".into()));
        };
        if let Err(problem) = validator.validate(&call.arguments) {
            return Some(Reason::InvalidArguments(problem.to_string()));
        }
        if *access == Access::ReadOnly || !verdict.tainted {
            return None;
        }
        if let Some(allowed) = verdict.standing.get(&call.name).copied().or_else(|| chat.standing_decision(&call.name))
        {
            return (!allowed).then_some(Reason::Denied);
        }
        let decision = match &self.approver {
            Some(approver) => {
                approver.review(&Review { call: call.clone(), arguments: origin::trace(chat, &call.arguments) }).await
            }
            None => Decision::Abstain,
        };
        if matches!(decision, Decision::AlwaysAllow | Decision::AlwaysDeny) {
            verdict.standing.insert(call.name.clone(), decision == Decision::AlwaysAllow);
        }
        match decision {
            Decision::Allow | Decision::AlwaysAllow => None,
            Decision::Deny | Decision::AlwaysDeny => Some(Reason::Denied),
            Decision::Abstain => Some(Reason::NotApproved),
        }
    }
}
