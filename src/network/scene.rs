//! What every layer needs to know about a batch: where its rows stand, and which of them each one sees.

use std::collections::HashMap;

use super::architecture::Architecture;
use super::attention::{Attention, Masks};
use super::batch::Batch;
use crate::llama::graph::{Attended, Graph, Rope, Sight, Tensor};

pub(super) struct Scene<'g> {
    pub model: &'g Architecture,
    pub batch: &'g Batch,
    method: Method<'g>,
}

enum Method<'g> {
    Floats { positions: Tensor<'g>, rope_factors: Option<Tensor<'g>>, masks: Masks<'g> },
    Halves { turns: Vec<(Rope, Tensor<'g>)>, sights: HashMap<Option<usize>, Sight<'g>> },
}

/// A layer's attention, as the way back needs it.
pub(super) enum Mixture<'g> {
    Floats(Attention<'g>),
    Halves(Attended<'g>),
}

impl<'g> Scene<'g> {
    pub fn new(
        graph: &'g Graph<'g>,
        model: &'g Architecture,
        batch: &'g Batch,
        rope_factors: Option<Tensor<'g>>,
    ) -> Self {
        let positions = graph.indices(batch.positions());
        if !graph.has_halves() {
            let masks = Masks::new(graph, model, batch);
            return Self { model, batch, method: Method::Floats { positions, rope_factors, masks } };
        }
        let (mut turns, mut sights) = (Vec::new(), HashMap::new());
        for layer in &model.layers {
            if let Some(rope) = layer.rope.filter(|rope| turns.iter().all(|(known, _)| known != rope)) {
                turns.push((rope, graph.schedule(positions.turns(rope, rope_factors))));
            }
            sights.entry(layer.window).or_insert_with(|| {
                let seen = batch.segments.iter().flat_map(|segment| batch.seen(segment, layer.window));
                Sight::new(graph, &seen.collect::<Vec<_>>())
            });
        }
        Self { model, batch, method: Method::Halves { turns, sights } }
    }

    pub fn live(&self, tensor: Tensor<'g>) -> Tensor<'g> {
        tensor.rows(self.batch.live.clone())
    }

    /// Rotates all rows or, going `back`, a gradient at the live ones.
    pub fn rotate(&self, rope: Option<Rope>, matrix: Tensor<'g>, back: bool) -> Tensor<'g> {
        let Some(rope) = rope else { return matrix };
        let own_rows = |tensor| if back { self.live(tensor) } else { tensor };
        match &self.method {
            Method::Floats { positions, rope_factors, masks } => {
                let positions = own_rows(positions.with_width(1)).with_width(matrix.count());
                masks.heads(matrix).rope(rope, positions, *rope_factors, back).with_width(matrix.width())
            }
            Method::Halves { turns, .. } => {
                let (_, turns) = turns.iter().find(|(known, _)| *known == rope).expect("it is some layer's");
                matrix.half_rotated(rope, own_rows(*turns), self.model.head_width, back)
            }
        }
    }

    pub fn attend(&self, attention: Attention<'g>) -> (Tensor<'g>, Mixture<'g>) {
        match &self.method {
            Method::Floats { masks, .. } => (masks.attend(attention), Mixture::Floats(attention)),
            Method::Halves { sights, .. } => {
                let (Attention { queries, keys, values, window }, model) = (attention, self.model);
                let attended = sights[&window].attend([queries, keys, values], model.head_width, model.attention_scale);
                (attended.mixed, Mixture::Halves(attended))
            }
        }
    }

    /// From the gradient at the result to those at the queries, keys and values, for the live rows.
    pub fn attend_back(&self, gradient: Tensor<'g>, mixture: &Mixture<'g>) -> [Tensor<'g>; 3] {
        match (&self.method, mixture) {
            (Method::Floats { masks, .. }, Mixture::Floats(attention)) => {
                masks.attend_back([gradient, self.live(attention.keys), self.live(attention.values)], *attention)
            }
            (_, Mixture::Halves(attended)) => attended.back(gradient),
            _ => unreachable!("a scene gets back its own mixtures"),
        }
    }
}
