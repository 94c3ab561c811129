//! Operations on BF16 tensors, each as a step that [`Stream`] runs.
//!
//! SAFETY, for every launch here: it runs once the graph has memory, on whole rows whose types and shapes
//! were checked when the step was made.

use std::ops::Range;
use std::ptr;

use super::*;
use crate::llama::graph::{Activation, Graph, Rope, Tensor};
use crate::llama::{DataType, sys};

/// `TILE` in `attention.cu`.
const TILE: usize = 64;

/// A step's source, whose memory is not known until the graph is allocated.
#[derive(Clone, Copy)]
struct Source(*mut sys::ggml_tensor);

impl Source {
    const NONE: Self = Self(ptr::null_mut());

    fn data(self) -> Data {
        unsafe { self.0.as_ref() }.map_or(ptr::null_mut(), |tensor| tensor.data)
    }
}

/// Which rows each row attends to: three ranges for each, and then whether each two tiles of rows meet at all.
#[derive(Clone, Copy)]
pub(crate) struct Sight<'g> {
    table: Tensor<'g>,
    rows: usize,
}

impl<'g> Sight<'g> {
    /// Each row sees itself, and no later row.
    pub fn new(graph: &'g Graph<'g>, seen: &[[Range<usize>; 3]]) -> Self {
        let tiles = seen.len().div_ceil(TILE);
        let mut meetings = vec![0; tiles * tiles];
        for (row, ranges) in seen.iter().enumerate() {
            let ranges = ranges.iter().filter(|range| !range.is_empty());
            for other in ranges.flat_map(|range| range.start / TILE..range.end.div_ceil(TILE)) {
                meetings[row / TILE * tiles + other] = 1;
                meetings[other * tiles + row / TILE] = 1;
            }
        }
        let bounds = seen.iter().flatten().flat_map(|range| [range.start, range.end]);
        Self { table: graph.indices(bounds.chain(meetings)), rows: seen.len() }
    }

    pub fn attend(self, [queries, keys, values]: [Tensor<'g>; 3], head_width: usize, scale: f32) -> Attended<'g> {
        let [heads, kv_heads] = [queries, keys].map(|matrix| matrix.width() / head_width);
        assert!(heads % kv_heads == 0 && keys.shape() == values.shape(), "the heads form groups");
        assert!(queries.count() == self.rows && keys.count() == self.rows, "there is one of each for a row");
        let sums = queries.graph.blank(DataType::F32, [self.rows, 2 * heads]);
        let sources = [queries.halves(), keys.halves(), values.halves(), Source(sums.raw), Source(self.table.raw)];
        let [rows, heads, kv_heads, head_width] = [self.rows, heads, kv_heads, head_width].map(|size| size as c_int);
        let job = AttentionJob { sources, shape: Shape { rows, frozen: 0, heads, kv_heads, head_width, scale } };
        let mixed = queries.like(&sources, move |stream, mixed| unsafe { ltbd_attend(stream, &job.with(mixed)) });
        Attended { mixed, job }
    }
}

#[derive(Clone, Copy)]
struct AttentionJob {
    sources: [Source; 5],
    shape: Shape,
}

impl AttentionJob {
    fn with(self, mixed: Data) -> Attention {
        let [queries, keys, values, sums, sight] = self.sources.map(Source::data);
        Attention { tensors: [queries, keys, values, mixed, sums, sight], shape: self.shape }
    }
}

/// Attention's result, with what its gradient needs.
#[derive(Clone, Copy)]
pub(crate) struct Attended<'g> {
    pub mixed: Tensor<'g>,
    job: AttentionJob,
}

impl<'g> Attended<'g> {
    /// From the gradient at the result's last rows, those at the same rows of the queries, keys and values.
    pub fn back(self, gradient: Tensor<'g>) -> [Tensor<'g>; 3] {
        let (mut job, graph) = (self.job, gradient.graph);
        let (Shape { rows, kv_heads, head_width, .. }, (_, live)) = (job.shape, gradient.sizes());
        assert!(gradient.width() == self.mixed.width() && live <= rows, "the gradient fits the result");
        job.shape.frozen = rows - live;
        let blank = |_| graph.blank(DataType::BF16, [(kv_heads * head_width) as usize, gradient.count()]);
        let [keys, values] = std::array::from_fn(blank);
        let more = [self.mixed, gradient, keys, values].map(Tensor::halves);
        let queries = gradient.like(&[&job.sources[..], &more].concat(), move |stream, at_queries| {
            let [mixed, gradient, at_keys, at_values] = more.map(Source::data);
            unsafe { ltbd_attend_back(stream, &job.with(mixed), gradient, at_queries, at_keys, at_values) }
        });
        [graph.schedule(queries), keys, values]
    }
}

impl<'g> Graph<'g> {
    fn step(
        &'g self,
        data_type: DataType,
        [width, rows]: [usize; 2],
        sources: &[Source],
        launch: impl Fn(Data, Data) -> Status + 'static,
    ) -> Tensor<'g> {
        let sources = sources.iter().map(|source| source.0).filter(|raw| !raw.is_null());
        let result = self.custom(data_type, [width, rows, 1], sources, None, ptr::null());
        self.launches.borrow_mut().insert(result.raw, Box::new(launch));
        result
    }

    /// Memory for a step's other results. That step lists it among its sources.
    fn blank(&'g self, data_type: DataType, shape: [usize; 2]) -> Tensor<'g> {
        self.step(data_type, shape, &[], |_, _| 0)
    }
}

impl<'g> Tensor<'g> {
    fn source(self, data_type: DataType) -> Source {
        assert!(self.data_type() == data_type && unsafe { sys::ggml_is_contiguous(self.raw) }, "a kernel can read it");
        Source(self.raw)
    }

    fn halves(self) -> Source {
        self.source(DataType::BF16)
    }

    /// `other`, which has this tensor's shape.
    fn twin(self, other: Self) -> Source {
        assert_eq!(self.sizes(), other.sizes(), "the shapes agree");
        other.halves()
    }

    /// `row`, which has one float for each of this tensor's columns.
    fn beside(self, row: Self) -> Source {
        assert_eq!(row.sizes(), (self.sizes().0, 1), "the widths agree");
        row.source(DataType::F32)
    }

    fn sizes(self) -> (c_int, c_int) {
        (self.width() as c_int, self.count() as c_int)
    }

    /// A step whose result has this tensor's shape.
    fn like(self, sources: &[Source], launch: impl Fn(Data, Data) -> Status + 'static) -> Self {
        self.graph.step(DataType::BF16, [self.width(), self.count()], sources, launch)
    }

    /// [`Tensor::dot`] with `matrix` on the left or, going `back`, its transpose.
    pub fn half_product(self, matrix: Self, back: bool) -> Self {
        let (input, weights, (inputs, outputs), (width, rows)) =
            (self.halves(), matrix.halves(), matrix.sizes(), self.sizes());
        let (from, to) = if back { (outputs, inputs) } else { (inputs, outputs) };
        assert_eq!(width, from, "whole rows fit");
        self.graph.step(DataType::BF16, [to as usize, self.count()], &[input, weights], move |stream, result| unsafe {
            ltbd_product(stream, result, input.data(), weights.data(), inputs, outputs, rows, back)
        })
    }

    /// This times `scale`, plus another like it or one row of floats.
    pub(in crate::llama) fn half_sum(self, scale: f32, other: Option<Self>) -> Self {
        let (input, (width, rows)) = (self.halves(), self.sizes());
        let (matrix, row) = match other {
            Some(matrix) if matrix.holds_halves() => (self.twin(matrix), Source::NONE),
            row => (Source::NONE, row.map_or(Source::NONE, |row| self.beside(row))),
        };
        self.like(&[input, matrix, row], move |stream, result| unsafe {
            ltbd_sum(stream, result, input.data(), scale, matrix.data(), row.data(), width, rows)
        })
    }

    /// The norm of this or, given the gradient at that, the gradient at this.
    pub(in crate::llama) fn half_norm(self, gain: Self, epsilon: f32, gradient: Option<Self>) -> Self {
        let (input, gain, (width, rows)) = (self.halves(), self.beside(gain), self.sizes());
        let gradient = gradient.map_or(Source::NONE, |gradient| self.twin(gradient));
        self.like(&[input, gain, gradient], move |stream, result| unsafe {
            ltbd_norm(stream, result, input.data(), gain.data(), gradient.data(), epsilon, width, rows)
        })
    }

    pub(in crate::llama) fn half_gated(self, activation: Activation, up: Self) -> Self {
        let (gate, up, (linear, cubic), (width, rows)) =
            (self.halves(), self.twin(up), activation.curve(), self.sizes());
        self.like(&[gate, up], move |stream, result| unsafe {
            ltbd_gate(stream, result, gate.data(), up.data(), linear, cubic, width, rows)
        })
    }

    pub(in crate::llama) fn half_gated_back(self, activation: Activation, gate: Self, up: Self) -> [Self; 2] {
        let ((linear, cubic), (width, rows)) = (activation.curve(), self.sizes());
        let at_up = self.graph.blank(DataType::BF16, [self.width(), self.count()]);
        let sources = [at_up, self, gate, up].map(|tensor| self.twin(tensor));
        let at_gate = self.like(&sources, move |stream, at_gate| {
            let [at_up, gradient, gate, up] = sources.map(Source::data);
            unsafe { ltbd_gate_back(stream, at_gate, at_up, gradient, gate, up, linear, cubic, width, rows) }
        });
        [self.graph.schedule(at_gate), at_up]
    }

    /// For these positions, ggml's own rotation of the unit vector in each pair, which is its cosine and sine.
    pub fn turns(self, rope: Rope, factors: Option<Self>) -> Self {
        let is_first = |index: usize| if rope.halves { 2 * index < rope.dimensions } else { index.is_multiple_of(2) };
        let units: Vec<_> = (0..rope.dimensions).map(|index| f32::from(is_first(index))).collect();
        let heads = self.graph.floats(rope.dimensions, &units.repeat(self.width()));
        heads.reshape([rope.dimensions, 1, self.width()]).rope(rope, self, factors, false).with_width(rope.dimensions)
    }

    /// Rotates each head of each row by that row of `turns`.
    pub fn half_rotated(self, rope: Rope, turns: Self, head_width: usize, back: bool) -> Self {
        let (input, (width, rows), (turned, positions)) = (self.halves(), self.sizes(), turns.sizes());
        assert!(
            positions == rows && self.width().is_multiple_of(head_width),
            "rows are whole heads at known positions"
        );
        let (turns, head_width) = (turns.source(DataType::F32), head_width as c_int);
        self.like(&[input, turns], move |stream, result| unsafe {
            ltbd_rotate(stream, result, input.data(), turns.data(), turned, rope.halves, back, head_width, width, rows)
        })
    }
}
