//! Generation without the guard, for comparison.

use crate::Guard;
use crate::guard::Defence;

/// The same running model with no seal and no delimiters, as other programs run it: data can forge
/// turns, and the model may obey it. Only the gate remains.
pub fn unguarded(guard: &Guard) -> Guard {
    guard.with_defence(Defence::Unguarded)
}
