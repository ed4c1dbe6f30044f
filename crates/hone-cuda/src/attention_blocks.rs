//! The sizes of attention's blocks.

use std::cmp::Reverse;

use hone_gpu::{ParameterSpec, parameter};
use hone_graph::{Attention, CacheFormat, Op, PAGE_TOKENS};

use crate::launch::MAX_SHARED_BYTES;
use crate::model::Model;

/// A wider head takes two warps, which hold their queries.
pub const WIDEST_RESULT: usize = 256;
pub const WARPGROUP: usize = 4;

/// The blocks of one work list.
#[derive(Clone, Copy)]
pub struct Blocks {
    pub query_warps: usize,
    /// Of 16 queries, for each warp.
    pub query_tiles: usize,
    pub key_warps: usize,
    pub tokens: usize,
    pub stages: usize,
    /// How many should share an SM.
    pub resident: usize,
    /// Whether queries stay in registers, and not in shared memory.
    pub held: bool,
    /// Whether they are those of `hopper_attention.cu`, whose loading warps come on top.
    pub is_hopper: bool,
}

impl Blocks {
    pub fn queries(&self) -> usize {
        16 * self.query_tiles * self.query_warps
    }

    pub fn warps(&self, head_size: usize) -> usize {
        let loaders = if self.is_hopper { WARPGROUP } else { 0 };
        self.query_warps * self.key_warps * head_size.div_ceil(WIDEST_RESULT) + loaders
    }

    pub fn shared_bytes(&self, format: CacheFormat, layer: &Attention) -> usize {
        let Attention { head_size, value_size, .. } = *layer;
        if self.is_hopper {
            return self.stages * (PAGE_TOKENS * (head_size.max(128) + 2 * value_size) + 1024);
        }
        let key_pitch = format.keys().code_bytes(head_size) + 16;
        let stage = self.tokens * (key_pitch + format.values().code_bytes(value_size) + 16 + 8);
        let results =
            if self.key_warps > 1 { 16 * self.key_warps * (value_size + 4) * 4 } else { 0 };
        let beside_stages = match self.held {
            true if head_size > WIDEST_RESULT => 2 * self.queries() * self.tokens * 4,
            true => 0,
            false => self.queries() * key_pitch,
        };
        (self.stages * stage + beside_stages).max(results)
    }
}

impl Model {
    pub fn attention_layers(&self, slides: bool) -> impl Iterator<Item = &Attention> {
        let layers = self.graph.all_ops().iter().filter_map(Op::attention);
        layers.filter(move |layer| layer.window.is_some() == slides)
    }

    /// The layer that limits the blocks of all that slide, or of all others. Among equals it is the
    /// model's own, and not its drafter's.
    pub fn widest_attention(&self, slides: bool) -> Option<&Attention> {
        self.attention_layers(slides)
            .min_by_key(|layer| Reverse(layer.head_size + layer.value_size))
    }

    fn has_hopper_blocks(&self, layer: &Attention, list: usize) -> bool {
        self.uses_wgmma()
            && layer.cache_format(self.format) == CacheFormat::K8V4
            && layer.head_size <= WIDEST_RESULT
            && list == 1
    }

    pub fn attention_stage(&self, layer: &Attention, list: usize) -> (String, [ParameterSpec; 5]) {
        let Attention { heads, kv_heads, head_size, .. } = layer;
        if self.has_hopper_blocks(layer, list) {
            let one = |name| parameter(name, 1, &[]);
            let has_room = head_size + layer.value_size <= 256;
            let warps = parameter(
                "query warps",
                if has_room { 12 } else { 8 },
                if has_room { &[8] } else { &[] },
            );
            return (
                format!("attention {heads}/{kv_heads}x{head_size} wgmma"),
                [
                    one("tiles"),
                    parameter("stages", 3, &[2, 4]),
                    one("resident"),
                    one("held"),
                    warps,
                ],
            );
        }
        let (phase, first) = match (list, layer.value_size) {
            (0, _) => ("decode", parameter("tokens", 64, &[32])),
            // Two tiles share the unpacking of values, if their sums fit in registers.
            (_, ..=128) => ("prefill", parameter("tiles", 2, &[1])),
            _ => ("prefill", parameter("tiles", 1, &[])),
        };
        let cache = layer.window.map_or(self.format.to_string(), |window| format!("last {window}"));
        let name = format!("attention {heads}/{kv_heads}x{head_size} {cache} {phase}");
        let is_wide = *head_size > WIDEST_RESULT;
        let key_bytes = layer.cache_format(self.format).keys().code_bytes(*head_size);
        let held =
            parameter("held", usize::from(*head_size >= 256), if is_wide { &[] } else { &[0, 1] });
        let warps = match list {
            0 => parameter("query warps", 1, &[]),
            _ if is_wide => parameter("query warps", 4, &[2]),
            _ => parameter("query warps", if key_bytes >= 512 { 8 } else { 4 }, &[4, 8]),
        };
        (
            name,
            [
                first,
                parameter("stages", 3, &[2, 4]),
                parameter("resident", 3, &[1, 2, 4]),
                held,
                warps,
            ],
        )
    }

    /// The chosen blocks, made smaller until they fit.
    pub fn attention_blocks(&self, layer: &Attention, list: usize) -> Blocks {
        let (name, choices) = self.attention_stage(layer, list);
        let [size, stages, resident, held, query_warps] =
            std::array::from_fn(|index| choices[index].value(self.settings.get(&name), index));
        let (query_tiles, tokens) = if list == 0 { (1, size) } else { (size, PAGE_TOKENS) };
        let (held, key_warps) = (held == 1, 1);
        let is_hopper = self.has_hopper_blocks(layer, list) && self.features.hopper_attention;
        let mut blocks = Blocks {
            query_warps,
            query_tiles,
            key_warps,
            tokens,
            stages,
            resident,
            held,
            is_hopper,
        };
        loop {
            blocks.key_warps = if list == 0 { blocks.tokens / 16 } else { 1 };
            let bytes = blocks.shared_bytes(layer.cache_format(self.format), layer);
            match blocks {
                Blocks { is_hopper: true, .. } => return blocks,
                _ if bytes <= MAX_SHARED_BYTES => {
                    let registers = if query_tiles * layer.value_size <= 128 { 128 } else { 256 };
                    let by_registers = 2048 / (registers * blocks.warps(layer.head_size));
                    let by_memory = self.chip.shared_bytes_per_multiprocessor / (bytes + 2048);
                    return Blocks {
                        resident: resident.min(by_registers).min(by_memory).max(1),
                        ..blocks
                    };
                }
                Blocks { stages: 3.., .. } => blocks.stages -= 1,
                Blocks { tokens: 32.., .. } => blocks.tokens /= 2,
                _ => blocks.query_warps /= 2,
            }
        }
    }

    /// All that a setting changes of what a step's work lists mean.
    pub fn queries_in_blocks(&self) -> Vec<usize> {
        let layers = [false, true].into_iter().filter_map(|slides| self.widest_attention(slides));
        layers.flat_map(|it| [0, 1].map(|list| self.attention_blocks(it, list).queries())).collect()
    }
}
