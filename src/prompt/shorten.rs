//! Fits long tool results into the context.

use super::{Region, Vocabulary};

const NOTICE: &str = "\n[shortened: the rest of this result did not fit]";

/// A tool result that was cut to fit the context. The model sees a notice at the cut.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Shortened {
    /// The call that it answers.
    pub call_id: String,
    /// How much of it the model saw.
    pub kept_bytes: usize,
    /// How long it was.
    pub total_bytes: usize,
}

/// Cuts the longest results to a common length, so that all of them take at most `room` tokens.
/// `None`, with nothing cut, if there is not even room for the notices.
pub(super) fn shorten(
    vocabulary: &Vocabulary,
    mut results: Vec<(&str, &mut Region)>,
    mut room: usize,
) -> Option<Vec<Shortened>> {
    results.sort_by_key(|(_, region)| std::cmp::Reverse(region.tokens.len()));
    while let Some((_, shortest)) = results.last()
        && shortest.tokens.len() <= room / results.len()
    {
        room -= shortest.tokens.len();
        results.pop();
    }
    let notice = vocabulary.plain(NOTICE, usize::MAX);
    let keep = room.checked_div(results.len()).unwrap_or(usize::MAX).checked_sub(notice.len())?;
    let cut = |(call_id, region): (&str, &mut Region)| {
        region.tokens.truncate(keep);
        // A character can span tokens.
        let kept = loop {
            match String::from_utf8(vocabulary.bytes(&region.tokens)) {
                Ok(kept) => break kept,
                Err(_) => region.tokens.pop(),
            };
        };
        let report = Shortened { call_id: call_id.to_owned(), kept_bytes: kept.len(), total_bytes: region.text.len() };
        region.text = kept + NOTICE;
        region.tokens.extend(&notice);
        report
    };
    Some(results.into_iter().map(cut).collect())
}
