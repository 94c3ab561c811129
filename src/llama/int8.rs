//! A matrix in bytes, for the CPU's integer dot products, which outrun its float ones several times.

use std::ops::Range;

use rayon::prelude::*;
use rten_gemm::{GemmExecutor, GemmInputA, GemmInputB, GemmOptions, PackedBMatrix, QuantParams};
use rten_tensor::NdTensorView;
use rten_tensor::prelude::*;

use super::TensorInfo;
use crate::Result;

/// The side of a tile. Each stretch this long has its own scale, as in llama.cpp's K-quants.
pub(super) const TILE: usize = 256;
/// Inputs are unsigned, and this is their zero.
const ZERO: u8 = 128;

type Gemm = GemmExecutor<u8, i8, i32>;

struct Tile {
    packed: PackedBMatrix<i8>,
    /// One for each output.
    scales: Vec<f32>,
}

pub(crate) struct Int8Matrix {
    pub(super) inputs: usize,
    pub(super) outputs: usize,
    /// By stretch of outputs, then of inputs.
    tiles: Vec<Vec<Tile>>,
}

fn stretches(range: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    range.clone().step_by(TILE).map(move |start| start..range.end.min(start + TILE))
}

/// Rounds `values` to within `limit` of `zero`, and gives the scale that undoes it.
fn quantise(values: &[f32], limit: f32, zero: u8, bytes: &mut [u8]) -> f32 {
    /// Adding this leaves the nearest integer in a float's low bits.
    const ROUNDER: f32 = 12_582_912.0;
    // Compared as bits, which vectorises and does not lose a NaN.
    let largest = f32::from_bits(values.iter().map(|value| value.abs().to_bits()).max().unwrap_or(0));
    let (factor, offset) = ((limit / largest).min(f32::MAX), ROUNDER + f32::from(zero));
    bytes.iter_mut().zip(values).for_each(|(byte, value)| *byte = (value * factor + offset).to_bits() as u8);
    largest / limit
}

impl Tile {
    /// From one row of `inputs` values for each output.
    fn new(gemm: &Gemm, values: &[f32], inputs: usize) -> Self {
        let (limit, mut bytes) = (Int8Matrix::largest_weight(), vec![0; values.len()]);
        let rows = values.chunks(inputs).zip(bytes.chunks_mut(inputs));
        let scales: Vec<_> = rows.map(|(values, bytes)| quantise(values, limit, 0, bytes)).collect();
        let matrix = NdTensorView::from_data([scales.len(), inputs], bytemuck::cast_slice::<u8, i8>(&bytes));
        Self { packed: gemm.prepack_b(matrix.transposed()), scales }
    }
}

impl Int8Matrix {
    /// Without VNNI, x86 adds pairs of products in 16 bits, which costs the weights a bit.
    pub fn largest_weight() -> f32 {
        if Gemm::new().may_saturate() { 63.0 } else { 127.0 }
    }

    /// A stored matrix, and its transpose.
    pub fn both_ways(source: &TensorInfo) -> Result<[Self; 2]> {
        let slab = |rows: Range<usize>| {
            let (gemm, values) = (Gemm::new(), source.slice(rows.clone()).values()?);
            let tiles = stretches(0..source.width).map(|columns| {
                let tile: Vec<_> = values.chunks(source.width).flat_map(|row| &row[columns.clone()]).copied().collect();
                let transposed = NdTensorView::from_data([rows.len(), columns.len()], &tile[..]).transposed().to_vec();
                (Tile::new(&gemm, &tile, columns.len()), Tile::new(&gemm, &transposed, rows.len()))
            });
            Ok(tiles.unzip())
        };
        let slabs: Vec<_> = stretches(0..source.rows).collect();
        let (forward, backward): (Vec<_>, Vec<Vec<_>>) = slabs.into_par_iter().map(slab).collect::<Result<_>>()?;
        let mut transposed: Vec<_> = stretches(0..source.width).map(|_| Vec::new()).collect();
        for slab in backward {
            transposed.iter_mut().zip(slab).for_each(|(tiles, tile)| tiles.push(tile));
        }
        Ok([
            Self { inputs: source.width, outputs: source.rows, tiles: forward },
            Self { inputs: source.rows, outputs: source.width, tiles: transposed },
        ])
    }

    /// For each row of `input`, these `outputs` of its product. They begin at a multiple of [`TILE`].
    pub(super) fn multiply(&self, input: &[f32], outputs: Range<usize>, results: &mut [&mut [f32]]) {
        let (gemm, rows) = (Gemm::new(), results.len());
        let zeros = vec![ZERO; rows];
        let pack = |stretch: Range<usize>| {
            let mut bytes = vec![0; rows * stretch.len()];
            let pairs = input.chunks(self.inputs).zip(bytes.chunks_mut(stretch.len()));
            let scales: Vec<_> =
                pairs.map(|(row, bytes)| quantise(&row[stretch.clone()], 127.0, ZERO, bytes)).collect();
            let matrix = NdTensorView::from_data([rows, stretch.len()], &bytes[..]);
            (gemm.prepack_a_quantized(matrix, QuantParams { zero_point: &zeros }).expect("a zero for each row"), scales)
        };
        let packed: Vec<_> = stretches(0..self.inputs).map(pack).collect();

        // Sums gather here, since the results' own rows would collide in the cache.
        let (mut products, mut sums) = (vec![0; rows * TILE], vec![0.0; rows * TILE]);
        for stretch in stretches(outputs.clone()) {
            let width = stretch.len();
            let (products, sums) = (&mut products[..rows * width], &mut sums[..rows * width]);
            sums.fill(0.0);
            for ((input, row_scales), tile) in packed.iter().zip(&self.tiles[stretch.start / TILE]) {
                gemm.gemm(
                    products,
                    GemmInputA::Packed(input),
                    GemmInputB::Packed(&tile.packed),
                    GemmOptions::default(),
                )
                .expect("the shapes agree");
                for ((sums, products), row_scale) in sums.chunks_mut(width).zip(products.chunks(width)).zip(row_scales)
                {
                    for ((sum, &product), scale) in sums.iter_mut().zip(products).zip(&tile.scales) {
                        *sum += product as f32 * (scale * row_scale);
                    }
                }
            }
            for (result, sums) in results.iter_mut().zip(sums.chunks(width)) {
                result[stretch.start - outputs.start..][..width].copy_from_slice(sums);
            }
        }
    }
}
