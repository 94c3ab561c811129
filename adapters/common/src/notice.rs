//! Telling the user about calls that the gate held back.

use ltbd::{Reason, Reply, Withheld};

/// What to append to a reply's text if it has withheld calls: a line for each.
///
/// `remedy` is a sentence on how to allow a call that nobody approved. Arguments are left out,
/// since an attacker may have written them.
pub fn notice(reply: &Reply, remedy: &str) -> Option<String> {
    let line = |Withheld { call, reason, .. }: &Withheld| {
        let why = match reason {
            Reason::NotApproved => format!("{reason}. {remedy}"),
            Reason::InvalidArguments(_) => "its arguments do not fit the tool's schema.".into(),
            _ => format!("{reason}."),
        };
        format!("[ltbd withheld a call to `{}`: {why}]", call.name)
    };
    let lines: Vec<_> = reply.withheld.iter().map(line).collect();
    let gap = if reply.text.is_empty() { "" } else { "\n\n" };
    (!lines.is_empty()).then(|| format!("{gap}{}", lines.join("\n")))
}
