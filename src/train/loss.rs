//! The LTBD loss: cross-entropy on the preferred reply, and a preference for it over each rejected one.

use super::example::Example;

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
    /// From the log-probabilities of one example's branches, the loss and its derivatives by them.
    pub fn evaluate(self, example: &Example, scores: &[Vec<f32>]) -> (f32, Vec<Vec<f32>>) {
        let (preferred, lambda) = (&scores[0], self.lambda * example.emphasis);
        let weights: Vec<_> = (0..preferred.len()).map(|position| (position as f32 + LEAD).recip()).collect();
        let total: f32 = weights.iter().sum();
        let mut derivatives = vec![weights.iter().map(|weight| -weight / total).collect::<Vec<_>>()];
        let mut loss = preferred.iter().zip(&derivatives[0]).map(|(score, derivative)| score * derivative).sum();
        for (branch, rejected) in scores.iter().enumerate().skip(1) {
            let (places, beta) = match example.rivalled_place(branch) {
                Some(place) => (place..place + 1, self.beta * TOKEN_SCALE),
                None => (0..preferred.len(), self.beta),
            };
            let margin = beta * (preferred[places.clone()].iter().sum::<f32>() - rejected.iter().sum::<f32>());
            // This is −log σ(margin), in a form that cannot overflow.
            loss += lambda * ((-margin).max(0.0) + (-margin.abs()).exp().ln_1p());
            let pull = lambda * beta / (1.0 + margin.exp());
            derivatives[0][places].iter_mut().for_each(|derivative| *derivative -= pull);
            derivatives.push(vec![pull; rejected.len()]);
        }
        (loss, derivatives)
    }
}
