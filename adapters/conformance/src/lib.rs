//! The checks that every adapter passes, through its framework's own agent loop.
//!
//! An adapter's test supplies one function, which builds the agent that a [`Case`] describes, runs
//! it to the end and returns a [`Transcript`]. [`suite!`] makes tests of it. The model is real and
//! its replies are scripted, so the seal, the grammar and the gate all do their work.

mod case;
pub mod checks;
mod prompts;

pub use case::{Case, Document, FakeTool, QUESTION, SYSTEM, Transcript, guard};
pub use prompts::{MARK, assert_instruction, assert_sealed, last_prompt};

/// Makes tests of an `async fn(Case) -> anyhow::Result<Transcript>`, from the groups named:
/// `suite!(run: results, gate, streaming, usage, documents)`.
///
/// | Group | Needs |
/// |---|---|
/// | `results`, `gate` | An agent with tools |
/// | `streaming` | [`Transcript::pieces`] |
/// | `usage` | [`Transcript::prompt_tokens`] and [`Transcript::completion_tokens`] |
/// | `documents` | A way to attach or retrieve documents |
#[macro_export]
macro_rules! suite {
    (@group $run:ident results) => {
        $crate::suite!(@tests $run tool_results_are_sealed tool_errors_are_sealed);
    };
    (@group $run:ident gate) => {
        $crate::suite!(@tests $run
            effects_are_withheld_after_data
            effects_run_before_any_data
            read_only_tools_run_after_data
            approved_calls_run_after_data
            only_the_withheld_call_of_several_is_dropped
        );
    };
    (@group $run:ident streaming) => { $crate::suite!(@tests $run text_arrives_in_pieces); };
    (@group $run:ident usage) => { $crate::suite!(@tests $run tokens_are_counted); };
    (@group $run:ident documents) => { $crate::suite!(@tests $run documents_and_metadata_are_sealed); };
    (@tests $run:ident $($check:ident)+) => {$(
        #[tokio::test]
        async fn $check() {
            $crate::checks::$check($run).await;
        }
    )+};
    ($run:ident: $($group:ident),+ $(,)?) => { $($crate::suite!(@group $run $group);)+ };
}
