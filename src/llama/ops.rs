//! Operations on a graph's tensors. The first dimension is the contiguous one, as in ggml.
//!
//! Those that a layer uses also take BF16 tensors, and pass them to `cuda`.
//!
//! SAFETY, for every call here: it only describes a new tensor in the graph's arena, from tensors
//! that the graph's lifetime keeps alive, and ggml checks their shapes.

use std::ops::{Add, Div, Mul, Range, Sub};
use std::ptr;

use super::graph::Graph;
use super::{DataType, sys};

#[derive(Clone, Copy)]
pub(crate) struct Tensor<'g> {
    pub(super) graph: &'g Graph<'g>,
    pub(super) raw: *mut sys::ggml_tensor,
}

/// A rotary position embedding.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Rope {
    pub dimensions: usize,
    /// Rotates a head's halves against each other, where the default rotates neighbours.
    pub halves: bool,
    pub base: f32,
    pub scale: f32,
    pub magnitude: f32,
    /// YaRN's original context length.
    pub yarn: Option<usize>,
}

#[derive(Clone, Copy)]
pub(crate) enum Activation {
    Silu,
    Gelu,
}

impl Activation {
    /// It is `x · σ(A·x + B·x³)`, for these `A` and `B`; GELU in its tanh form.
    pub(super) fn curve(self) -> (f32, f32) {
        match self {
            Self::Silu => (1.0, 0.0),
            Self::Gelu => (1.595_769, 1.595_769 * 0.044_715),
        }
    }
}

macro_rules! op {
    ($tensor:expr, $function:ident $(, $argument:expr)*) => {{
        let tensor: Tensor<'g> = $tensor;
        tensor.graph.tensor(unsafe { sys::$function(tensor.graph.context(), tensor.raw $(, $argument)*) })
    }};
}

macro_rules! elementwise {
    ($($name:ident, $method:ident, $function:ident;)*) => {$(
        /// The right side is repeated to the left side's shape.
        impl<'g> $name for Tensor<'g> {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                op!(self, $function, other.raw)
            }
        }
    )*};
}

elementwise! {
    Sub, sub, ggml_sub;
    Mul, mul, ggml_mul;
    Div, div, ggml_div;
}

/// The right side is repeated to the left side's shape.
impl<'g> Add for Tensor<'g> {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        if self.holds_halves() { self.half_sum(1.0, Some(other)) } else { op!(self, ggml_add, other.raw) }
    }
}

impl<'g> Tensor<'g> {
    fn description(&self) -> &sys::ggml_tensor {
        unsafe { &*self.raw }
    }

    pub fn graph(self) -> &'g Graph<'g> {
        self.graph
    }

    pub fn width(self) -> usize {
        self.description().ne[0] as usize
    }

    pub fn shape(self) -> [usize; 3] {
        std::array::from_fn(|dimension| self.description().ne[dimension] as usize)
    }

    pub(super) fn data_type(self) -> DataType {
        DataType(self.description().type_)
    }

    pub(super) fn holds_floats(self) -> bool {
        self.data_type() == DataType::F32
    }

    pub(super) fn holds_halves(self) -> bool {
        self.data_type() == DataType::BF16
    }

    /// Whether there is nothing to compute.
    pub(super) fn is_mere_view(self) -> bool {
        use sys::{GGML_OP_PERMUTE, GGML_OP_RESHAPE, GGML_OP_TRANSPOSE, GGML_OP_VIEW};
        matches!(self.description().op, GGML_OP_PERMUTE | GGML_OP_RESHAPE | GGML_OP_TRANSPOSE | GGML_OP_VIEW)
    }

    /// The number of rows, over all other dimensions.
    pub fn count(self) -> usize {
        self.description().ne[1..].iter().product::<i64>() as usize
    }

    pub fn reshape(self, shape: [usize; 3]) -> Self {
        op!(self, ggml_reshape_3d, shape[0] as i64, shape[1] as i64, shape[2] as i64)
    }

    /// As a matrix with rows of this width.
    pub fn with_width(self, width: usize) -> Self {
        self.reshape([width, self.width() * self.count() / width, 1])
    }

    /// A view of part of the second dimension.
    pub fn rows(self, rows: Range<usize>) -> Self {
        let sys::ggml_tensor { ne, nb, .. } = *self.description();
        let slice = if ne[2] == 1 { nb[1] * rows.len() } else { nb[2] };
        op!(self, ggml_view_3d, ne[0], rows.len() as i64, ne[2], nb[1], slice, nb[1] * rows.start)
    }

    /// A copy of part of each row of a matrix of floats.
    pub fn columns(self, columns: Range<usize>) -> Self {
        let sys::ggml_tensor { ne, nb, .. } = *self.description();
        op!(self, ggml_view_2d, columns.len() as i64, ne[1], nb[1], nb[0] * columns.start).packed()
    }

    /// A view with the second and third dimensions exchanged.
    pub fn swap_outer(self) -> Self {
        op!(self, ggml_permute, 0, 2, 1, 3)
    }

    /// A view with the first two dimensions exchanged.
    pub fn flipped(self) -> Self {
        op!(self, ggml_transpose)
    }

    fn is_flipped(self) -> bool {
        unsafe { sys::ggml_is_transposed(self.raw) }
    }

    /// A copy with the first two dimensions exchanged.
    pub fn transposed(self) -> Self {
        self.flipped().packed()
    }

    /// A contiguous copy.
    pub fn packed(self) -> Self {
        op!(self, ggml_cont)
    }

    pub fn cast(self, data_type: DataType) -> Self {
        op!(self, ggml_cast, data_type.0)
    }

    /// These floats, in the type that the graph's layers work on.
    pub fn for_layers(self) -> Self {
        if self.graph.has_halves() { self.cast(DataType::BF16) } else { self }
    }

    /// Overwrites `target` now, in the order of work.
    pub fn copy_into(self, target: Self) {
        self.graph.schedule(op!(self, ggml_cpy, target.raw));
    }

    /// The listed rows, as floats.
    pub fn gather(self, rows: Self) -> Self {
        op!(self, ggml_get_rows, rows.raw)
    }

    /// This tensor, changed in place so that the listed rows hold `values`.
    pub fn scatter(self, rows: Self, values: Self) -> Self {
        op!(self, ggml_set_rows, values.raw, rows.raw)
    }

    /// Every row of this tensor dotted with every row of `other`, which gives one row for each of the latter.
    pub fn dot(self, other: Self) -> Self {
        op!(self, ggml_mul_mat, other.raw)
    }

    /// [`Self::dot`] for floats, where either side may be [`Self::flipped`]. It copies only if it must.
    pub fn dot_views(self, other: Self) -> Self {
        let direct = if self.graph.is_on_cpu() {
            Some(self.strided_dot(other))
        } else {
            self.is_flipped().then(|| op!(self.flipped(), ggml_out_prod, other.flipped().raw))
        };
        let in_rows = |tensor: Self| if tensor.is_flipped() { tensor.packed() } else { tensor };
        direct.and_then(|product| self.graph.if_supported(product)).unwrap_or_else(|| in_rows(self).dot(in_rows(other)))
    }

    /// Attention in one kernel, if the device has it: from `[head width, rows, heads]` to `[head width, heads, rows]`.
    pub fn flash_attention(self, keys: Self, values: Self, mask: Self, scale: f32) -> Option<Self> {
        let result = op!(self, ggml_flash_attn_ext, keys.raw, values.raw, mask.raw, scale, 0.0, 0.0);
        unsafe { sys::ggml_prec_set_acc(result.raw, sys::GGML_PREC_F32) };
        self.graph.if_supported(result)
    }

    fn affine(self, scale: f32, bias: f32) -> Self {
        op!(self, ggml_scale_bias, scale, bias)
    }

    pub fn scaled(self, scale: f32) -> Self {
        match scale {
            1.0 => self,
            _ if self.holds_halves() => self.half_sum(scale, None),
            _ => self.affine(scale, 0.0),
        }
    }

    /// The RMS norm of each row, times `gain`.
    pub fn norm(self, gain: Self, epsilon: f32) -> Self {
        if self.holds_halves() { self.half_norm(gain, epsilon, None) } else { op!(self, ggml_rms_norm, epsilon) * gain }
    }

    /// The gradient at `input`, given this gradient at its norm.
    pub fn norm_back(self, input: Self, gain: Self, epsilon: f32) -> Self {
        if self.holds_halves() {
            return input.half_norm(gain, epsilon, Some(self));
        }
        let gradient = self * gain;
        self.graph.if_supported(op!(gradient, ggml_rms_norm_back, input.raw, epsilon)).unwrap_or_else(|| {
            let variance = op!(input * input, ggml_mean).affine(1.0, epsilon);
            (gradient - input * (op!(gradient * input, ggml_mean) / variance)) / op!(variance, ggml_sqrt)
        })
    }

    pub fn softmax(self, mask: Option<Self>, scale: f32) -> Self {
        op!(self, ggml_soft_max_ext, mask.map_or(ptr::null_mut(), |mask| mask.raw), scale, 0.0)
    }

    /// The gradient at the scores, given this gradient at the `probabilities` made from them.
    pub fn softmax_back(self, probabilities: Self, scale: f32) -> Self {
        let fused = self.graph.if_supported(op!(self, ggml_soft_max_ext_back, probabilities.raw, scale, 0.0));
        fused.unwrap_or_else(|| ((self - op!(self * probabilities, ggml_sum_rows)) * probabilities).scaled(scale))
    }

    /// `activation(self) * up`
    pub fn gated(self, activation: Activation, up: Self) -> Self {
        match activation {
            _ if self.holds_halves() => self.half_gated(activation, up),
            Activation::Silu => op!(self, ggml_swiglu_split, up.raw),
            Activation::Gelu => op!(self, ggml_geglu_split, up.raw),
        }
    }

    /// The gradients at `gate` and `up`, given this gradient at what [`Self::gated`] made of them.
    pub fn gated_back(self, activation: Activation, gate: Self, up: Self) -> [Self; 2] {
        let at_gate = match activation {
            _ if self.holds_halves() => return self.half_gated_back(activation, gate, up),
            Activation::Silu => op!(self * up, ggml_silu_back, gate.raw),
            Activation::Gelu => {
                let ((linear, cubic), square) = (activation.curve(), gate * gate);
                let sigmoid = op!(square.affine(cubic, linear) * gate, ggml_sigmoid);
                let steepening = sigmoid.affine(-1.0, 1.0) * gate * square.affine(3.0 * cubic, linear);
                steepening.affine(1.0, 1.0) * sigmoid * self * up
            }
        };
        [at_gate, gate.gated(activation, self)]
    }

    /// Rotates heads shaped `[head width, heads, positions]`, or with `back` a gradient the other way.
    pub fn rope(self, rope: Rope, positions: Self, factors: Option<Self>, back: bool) -> Self {
        let function = if back { sys::ggml_rope_ext_back } else { sys::ggml_rope_ext };
        let mode = if rope.halves { sys::LLAMA_ROPE_TYPE_NEOX } else { sys::LLAMA_ROPE_TYPE_NORM };
        let factors = factors.map_or(ptr::null_mut(), |factors| factors.raw);
        let (original, extrapolation) = rope.yarn.map_or((1, 0.0), |original| (original as i32, 1.0));
        let (context, dimensions) = (self.graph.context(), rope.dimensions as i32);
        self.graph.tensor(unsafe {
            function(
                context,
                self.raw,
                positions.raw,
                factors,
                dimensions,
                mode,
                original,
                rope.base,
                rope.scale,
                extrapolation,
                rope.magnitude,
                32.0,
                1.0,
            )
        })
    }
}
