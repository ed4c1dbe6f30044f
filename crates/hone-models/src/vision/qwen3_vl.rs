//! The encoder of Qwen3.5 and later: a vision transformer at the image's own size, with a table of
//! positions that is stretched to it, and an FFN over each square of patches.

use hone_graph::{Activation, Entry, Ffn, Pooling, Span};
use hone_image::Patches;
use hone_weights::Tensor;

use super::architecture::{Architecture, Described, HostStages, Source};
use super::layers;
use super::tensors::misshapen;
use crate::Reason;

pub const QWEN3_VL: Architecture = Architecture {
    folder_names: &[
        ("patch_embed.proj", "patch_embd"),
        ("pos_embed", "position_embd"),
        ("norm", "ln"),
        ("attn.qkv", "attn_qkv"),
        ("attn.proj", "attn_out"),
        ("mlp.linear_fc1", "ffn_up"),
        ("mlp.linear_fc2", "ffn_down"),
        ("merger.norm", "post_ln"),
        ("merger.linear_fc1", "mm.0"),
        ("merger.linear_fc2", "mm.2"),
    ],
    describe,
};

/// A square of rows.
struct PositionTable {
    values: Vec<f32>,
    side: usize,
    width: usize,
}

fn describe(source: &mut Source) -> Result<Described, Reason> {
    let table = source.tensors.take("position_embd.weight")?;
    let (side, width) = (table.rows().isqrt(), table.columns());
    if side * side != table.rows() {
        return Err(misshapen(&table));
    }
    sum_frames(source, width)?;
    let attention = layers::attention(source.keys, layers::heads(source.keys, width)?, Some(1e4))?;
    let (mut g, layout) = (source.builder()?, &source.layout);

    let ([patches, x], kernel) = (g.inputs([layout.patch_len(), width]), g.biased("patch_embd"));
    g.add_projection(x, patches, kernel);
    let x = layers::transformer(&mut g, x, &attention)?;
    g.output(x, Pooling::None);

    g.entry(Entry::PROJECT);
    let merged = g.input(width * layout.merge.pow(2) as usize);
    let rows = g.zeros(source.tensors.get("mm.2.weight").map_or(0, Tensor::rows));
    let [up, down] = ["mm.0", "mm.2"].map(|name| g.biased(name));
    g.add_ffn(rows, merged, None, Ffn { gate: None, up, down, activation: Activation::GeluErf });
    g.output(rows, Pooling::None);
    Ok((g.finish()?, Box::new(PositionTable { values: table.to_f32(), side, width })))
}

/// The kernel reads two frames of a video, and an image is both.
fn sum_frames(source: &mut Source, width: usize) -> Result<(), Reason> {
    let (name, patch_len) = ("patch_embd.weight", source.layout.patch_len());
    let (frames, run) = if source.is_folder {
        (
            source.tensors.take_values(name, 2 * patch_len * width)?,
            source.layout.patch.pow(2) as usize,
        )
    } else {
        let mut frame = |name| source.tensors.take_values(name, patch_len * width);
        ([frame(name)?, frame("patch_embd.weight.1")?].concat(), patch_len * width)
    };
    let sums = frames.chunks(2 * run).flat_map(|both| (0..run).map(|at| both[at] + both[run + at]));
    source.tensors.insert(Tensor::from_f32(name, &[patch_len, width], &Vec::from_iter(sums)));
    Ok(())
}

impl PositionTable {
    /// The two lines of the table around line `at` of `count`, with their weights. Corners align.
    fn neighbours(&self, at: u32, count: u32) -> [(usize, f32); 2] {
        let exact = (at as usize * (self.side - 1)) as f32 / (count - 1).max(1) as f32;
        let before = exact as usize;
        [(before, 1.0 - exact.fract()), ((before + 1).min(self.side - 1), exact.fract())]
    }
}

impl HostStages for PositionTable {
    fn span(&self, patches: Patches) -> Span {
        let Patches { grid, places, values: pixels } = patches;
        let patch_len = pixels.len() / places.len();
        let mut values = Vec::with_capacity(places.len() * (patch_len + self.width));
        for (patch, &(row, column)) in pixels.chunks(patch_len).zip(&places) {
            let [above, below] = self.neighbours(row, grid.height);
            let [left, right] = self.neighbours(column, grid.width);
            let corners = [(above, left), (above, right), (below, left), (below, right)];
            let [a, b, c, d] = corners.map(|((y, down), (x, across))| {
                let entry = &self.values[(y * self.side + x) * self.width..][..self.width];
                entry.iter().map(move |value| value * (down * across))
            });
            values.extend(patch);
            values.extend(a.zip(b).zip(c.zip(d)).map(|((a, b), (c, d))| a + b + c + d));
        }
        layers::span(Patches { grid, places, values }, |row, column| [row, column, 0])
    }
}
