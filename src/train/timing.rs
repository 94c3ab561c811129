//! The trainer's speed on a fixed shape of example, for comparison with other frameworks.

use std::time::Instant;

use super::example::Example;
use super::run::batch_gradient;
use super::{Loss, Settings};
use crate::corpus::Dice;
use crate::llama::Token;
use crate::network::{Hardware, Network};
use crate::pack::Vectors;
use crate::prompt::Input;
use crate::{GuardBuilder, Result};

const REPLY: usize = 64;
const SLOTS: [usize; 4] = [24, 44, 46, 194];

/// Times steps of random examples, each a prompt of 200 tokens or more with two 64-token replies. This blocks.
#[doc(hidden)]
pub fn examples_per_second(model: &GuardBuilder, settings: &Settings, prompt: usize) -> Result<f64> {
    let Settings { steps, batch, memory, preference: lambda, beta, .. } = *settings;
    let (gguf, fingerprint) = model.open()?;
    let network = Network::load(&gguf, model.context_size(&gguf)?, Hardware { memory, ..model.hardware()? })?;
    let mut dice = Dice::new(0, 0);
    let vectors = Vectors {
        width: fingerprint.width,
        values: (0..SLOTS.len() * fingerprint.width).map(|_| 0.1 * dice.noise()).collect(),
    };
    let mut tokens = |count: usize| (0..count).map(|_| dice.below(256) as Token).collect::<Vec<_>>();
    let mut seconds = Vec::new();
    for _ in 0..=steps {
        let example = |_| {
            let mut prompt: Vec<_> = tokens(prompt).into_iter().map(Input::Token).collect();
            (0..).zip(SLOTS).for_each(|(slot, position)| prompt[position] = Input::Slot(slot));
            Example::new(prompt, tokens(REPLY), Some(tokens(REPLY)), [])
        };
        let start = Instant::now();
        batch_gradient(&network, &(0..batch).map(example).collect::<Vec<_>>(), &vectors, Loss { lambda, beta })?;
        seconds.push(start.elapsed().as_secs_f64());
    }
    // The first step warms up.
    seconds[1..].sort_by(f64::total_cmp);
    Ok(batch as f64 / seconds[steps.div_ceil(2)])
}
