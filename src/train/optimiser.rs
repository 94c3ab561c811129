//! Adam, with a limit on sudden large gradients.

use serde::{Deserialize, Serialize};

use crate::pack::length;

const BETAS: (f32, f32) = (0.9, 0.99);
/// A gradient may be this many times as long as recent ones; a rare example would otherwise throw the vectors far.
const SPIKE: f32 = 2.0;

#[derive(Serialize, Deserialize)]
pub(super) struct Optimiser {
    pub step: usize,
    pub values: Vec<f32>,
    mean: Vec<f32>,
    square: Vec<f32>,
    usual_norm: Option<f32>,
}

impl Optimiser {
    pub fn new(values: Vec<f32>) -> Self {
        Self { step: 0, mean: vec![0.0; values.len()], square: vec![0.0; values.len()], values, usual_norm: None }
    }

    pub fn update(&mut self, gradient: &[f32], rate: f32) {
        self.step += 1;
        let norm = length(gradient.iter().copied());
        if !norm.is_normal() {
            return;
        }
        let usual = self.usual_norm.unwrap_or(norm);
        let clipped = norm.min(SPIKE * usual);
        self.usual_norm = Some(0.9 * usual + 0.1 * clipped);

        let (first, second) = BETAS;
        let corrections = (1.0 - first.powi(self.step as i32), 1.0 - second.powi(self.step as i32));
        for (((value, mean), square), gradient) in
            self.values.iter_mut().zip(&mut self.mean).zip(&mut self.square).zip(gradient)
        {
            let gradient = gradient * clipped / norm;
            *mean = first * *mean + (1.0 - first) * gradient;
            *square = second * *square + (1.0 - second) * gradient * gradient;
            *value -= rate * (*mean / corrections.0) / ((*square / corrections.1).sqrt() + 1e-12);
        }
    }
}
