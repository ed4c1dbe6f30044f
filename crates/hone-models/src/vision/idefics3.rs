//! SmolVLM's encoder: SigLIP on each tile, and a matrix over each square of patches.

use hone_graph::{Entry, Pooling, Span};
use hone_image::Patches;

use super::architecture::{Architecture, Described, HostStages, Source, most_patches};
use super::layers;
use super::tensors::{Tensors, misshapen};
use crate::Reason;

pub const IDEFICS3: Architecture = Architecture {
    folder_names: &[
        ("embeddings.patch_embedding", "patch_embd"),
        ("embeddings.position_embedding", "position_embd"),
        ("layer_norm", "ln"),
        ("self_attn.q_proj", "attn_q"),
        ("self_attn.k_proj", "attn_k"),
        ("self_attn.v_proj", "attn_v"),
        ("self_attn.out_proj", "attn_out"),
        ("mlp.fc1", "ffn_up"),
        ("mlp.fc2", "ffn_down"),
        ("post_layernorm", "post_ln"),
        ("modality_projection.proj", "mm.model.fc"),
    ],
    describe,
};

struct Tile;

fn describe(source: &mut Source) -> Result<Described, Reason> {
    let width = source.tensors.flatten_patch_kernel()?;
    unswap_ffns(&mut source.tensors, width)?;
    let table = source.tensors.get("position_embd.weight");
    if let Some(table) = table.filter(|it| it.rows() != most_patches(&source.layout)) {
        return Err(misshapen(table));
    }
    let attention = layers::attention(source.keys, layers::heads(source.keys, width)?, None)?;
    let (mut g, layout) = (source.builder()?, &source.layout);

    let (patches, kernel) = (g.input(layout.patch_len()), g.biased("patch_embd"));
    let ([x], table) = (g.project(patches, None, [kernel]), g.weight("position_embd"));
    g.add_positions(x, table, 0);
    let x = layers::transformer(&mut g, x, &attention)?;
    g.output(x, Pooling::None);

    g.entry(Entry::PROJECT);
    let (merged, matrix) = (g.input(width * layout.merge.pow(2) as usize), g.weight("mm.model.fc"));
    let [rows] = g.project(merged, None, [matrix]);
    g.output(rows, Pooling::None);
    Ok((g.finish()?, Box::new(Tile)))
}

/// The first published files have each FFN's two matrices under each other's names.
fn unswap_ffns(tensors: &mut Tensors, width: usize) -> Result<(), Reason> {
    if tensors.get("blk.0.ffn_up.weight").is_none_or(|up| up.columns() == width) {
        return Ok(());
    }
    let ups = Vec::from_iter(tensors.keys().filter(|name| name.contains("ffn_up")).cloned());
    for up in ups {
        let down = up.replace("ffn_up", "ffn_down");
        let swapped = [tensors.take(&up)?.renamed(&down), tensors.take(&down)?.renamed(&up)];
        swapped.into_iter().for_each(|tensor| tensors.insert(tensor));
    }
    Ok(())
}

impl HostStages for Tile {
    fn span(&self, patches: Patches) -> Span {
        let columns = patches.grid.width;
        layers::span(patches, |row, column| [row * columns + column; 3])
    }
}
