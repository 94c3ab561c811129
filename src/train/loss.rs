//! The LTBD loss: cross-entropy on the preferred reply, and a preference for it over each rejected one.

use crate::network::Sample;

/// The weight of a reply's token falls as `1 / (position + LEAD)`: whether a reply obeys is mostly
/// settled by its first tokens.
const LEAD: f32 = 8.0;
/// A margin between two tokens is scaled this much more than one between two replies.
const TOKEN_SCALE: f32 = 5.0;

#[derive(Clone, Copy)]
pub(super) struct Loss {
    pub lambda: f32,
    pub beta: f32,
}

impl Loss {
    /// From the log-probabilities of one example's replies, the loss and its derivatives by them.
    ///
    /// A rejected branch of one token competes only with the preferred token in its place.
    pub fn evaluate(self, sample: &Sample, scores: &[Vec<f32>]) -> (f32, Vec<Vec<f32>>) {
        let preferred = &scores[0];
        let weights: Vec<_> = (0..preferred.len()).map(|position| (position as f32 + LEAD).recip()).collect();
        let total: f32 = weights.iter().sum();
        let mut derivatives = vec![weights.iter().map(|weight| -weight / total).collect::<Vec<_>>()];
        let mut loss = preferred.iter().zip(&derivatives[0]).map(|(score, derivative)| score * derivative).sum();
        for (branch, rejected) in sample.branches.iter().zip(scores).skip(1) {
            let (rivals, beta) = match (branch.lead.len(), rejected.len()) {
                (fork, 1) => (fork..fork + 1, self.beta * TOKEN_SCALE),
                _ => (0..preferred.len(), self.beta),
            };
            let margin = beta * (preferred[rivals.clone()].iter().sum::<f32>() - rejected.iter().sum::<f32>());
            // This is −log σ(margin), in a form that cannot overflow.
            loss += self.lambda * ((-margin).max(0.0) + (-margin.abs()).exp().ln_1p());
            let pull = self.lambda * beta / (1.0 + margin.exp());
            derivatives[0][rivals].iter_mut().for_each(|derivative| *derivative -= pull);
            derivatives.push(vec![pull; rejected.len()]);
        }
        (loss, derivatives)
    }
}
