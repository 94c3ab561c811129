use std::ops::Range;

use serde::{Deserialize, Serialize};

/// Where a pack's vectors go in a prompt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layout {
    /// Around regions, or all in one place.
    pub arrangement: Arrangement,
    /// How many vectors make up each of the four delimiters.
    pub vectors_per_delimiter: usize,
    /// Whether the system prompt goes between the instruction pair, as each user turn does.
    pub system_pair: bool,
}

/// See [`Layout`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Arrangement {
    /// A pair around each instruction, and another around each piece of data.
    Boundaries,
    /// All four before the first user turn: a baseline for comparison.
    Prefix,
}

/// The delimiters, in the order of a pack's rows.
pub(crate) const DELIMITERS: [&str; 4] = ["instruction-begin", "instruction-end", "data-begin", "data-end"];

impl Layout {
    pub(crate) fn rows(&self) -> usize {
        DELIMITERS.len() * self.vectors_per_delimiter
    }

    pub(crate) fn rows_of(&self, delimiter: usize) -> Range<usize> {
        delimiter * self.vectors_per_delimiter..(delimiter + 1) * self.vectors_per_delimiter
    }
}
