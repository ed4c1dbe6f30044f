//! Attention: preparing the heads, attending in splits of the context, and merging those.

use hone_gpu::parameter;
use hone_graph::{Attention, CacheFormat, Indexer, Value};

use super::planner::{Planner, phase};
use crate::chip::MOST_THREADS;
use crate::launch::{Binding, PoolKind, words};
use crate::page_layout::{bits, layer_words};
use crate::shaders::Variant;
use crate::shape::Runs;

/// There is room for this many results of a query in a split, or for one for each query.
const PARTIALS: usize = 8192;
/// The window of a layer that has none.
const UNBOUNDED: usize = 1 << 30;
/// A shorter split of a prefill would spend its time on the queries.
const LEAST_PREFILL_SPLIT: usize = 256;
/// Fewer were slower on an H100, whatever the other settings.
const FRAGMENT_WARPS: usize = 8;
/// A warp has registers for the sums of sixteen queries of this width.
const MOST_FRAGMENT_HEAD: usize = 256;

/// How a kernel divides the work.
struct WorkSplit {
    kernel: Variant,
    queries: usize,
    /// A split is a multiple of this many tokens.
    tile: usize,
    workgroups: usize,
}

fn pool_of(attention: &Attention) -> PoolKind {
    if attention.window.is_some() { PoolKind::Windows } else { PoolKind::Pages }
}

/// What `attention_mma.wgsl` takes of workgroup memory: two stages, with padding and scales.
fn staged_bytes(tokens: usize, size: usize, format: CacheFormat) -> usize {
    2 * tokens * (size * (bits(format.keys()) + bits(format.values())) / 8 + 76)
}

impl Planner<'_> {
    pub fn attend(
        &mut self,
        query: Value,
        fresh: Option<[Value; 2]>,
        attention: &Attention,
        cache: usize,
        output: Value,
    ) {
        let Attention { heads, kv_heads, value_size: size, window, .. } = *attention;
        let queries = self.prepare_heads(Some(query), fresh, attention, cache);
        let partials = self.temporaries.take(PARTIALS.max(self.rows * heads) * (size + 4));
        let format = attention.cache_format(self.model.format);
        let which = usize::from(self.has_kept_outputs);
        let lists = self.select_blocks(attention, cache);
        let chosen = lists.and(attention.indexer).map_or(0, |it| it.chosen);
        let (mut all_runs, mut tables) = (self.shape.runs[which], self.sections.runs[which]);
        if chosen > 0 {
            let (rows, depth) = (self.rows, (chosen + 1) * Indexer::BLOCK_TOKENS);
            all_runs = [Runs { count: rows, rows, longest: 1, depth }, Runs::default()];
            tables[0] = self.sections.sparse_runs;
        }
        for (kind, runs) in all_runs.into_iter().enumerate().filter(|it| it.1.count > 0) {
            let graph = &self.model.graph;
            let name = graph.signature(&graph.all_ops()[self.op], format);
            self.begin_op(format!("{name} {}", phase(runs.rows, kind == 1)), output);
            let is_tiled = kind == 1 && size == attention.head_size;
            let WorkSplit { kernel, queries: together, tile, workgroups } =
                if is_tiled && self.fits_fragments(size, format) {
                    self.split_for_fragments(size, format)
                } else if is_tiled && self.chip.matrix > 0 {
                    self.split_for_tiles(attention)
                } else {
                    self.split_for_rows(attention, runs)
                };
            let depth = window.map_or(runs.depth, |window| runs.depth.min(window + 64));
            let blocks = (runs.longest * heads / kv_heads).div_ceil(together);
            let wanted = workgroups / (blocks * kv_heads * runs.count);
            let splits =
                wanted.min(depth.div_ceil(tile)).min(PARTIALS / (runs.rows * heads)).max(1);

            let table = tables[kind];
            let parameters = words![
                layer_words(attention.cache_shape(), format) / 4,
                table,
                window.is_some(),
                window.unwrap_or(UNBOUNDED),
                heads,
                kv_heads,
                splits,
                queries,
                partials,
                lists,
                attention.distance_bias.map(|it| self.at(it)),
            ];
            let launch = self.on_cache(kernel, attention).with("QUERIES", together);
            let launch = launch.with("MASK", attention.mask as usize).with("CHOSEN", chosen);
            let launch = launch.with("BIASED", attention.biased_tokens());
            let launch = launch.launch([blocks, kv_heads * splits, runs.count], parameters);
            let launch = launch.binding(Binding::Pool { pool: pool_of(attention), layer: cache });
            self.push(launch.costing(4 * runs.rows * heads * size * depth));

            let ways = if splits > 4 { (4 * MOST_THREADS / size).min(16) } else { 1 };
            let merge = self.kernel("merge").with("SIZE", size).with("WAYS", ways);
            let gates = attention.gated.then(|| self.at(query));
            let sinks = attention.sinks.map(|it| self.vector(it));
            let sinks = sinks.or(attention.row_sinks.map(|it| self.at(it)));
            let parameters = words![table, heads, splits, partials, gates, self.at(output), sinks];
            let merge = merge.with("KEY_SIZE", attention.head_size);
            let merge = merge.with("ROW_SINKS", attention.row_sinks.is_some());
            let merge =
                merge.with("IS_ROTATED", format.is_rotated()).with("SINKS", sinks.is_some());
            self.push(merge.launch([runs.longest, heads, runs.count], parameters));
        }
    }

    fn split_for_rows(&mut self, attention: &Attention, runs: Runs) -> WorkSplit {
        let (chip, size) = (self.chip, attention.head_size.max(attention.value_size));
        // An H100's best, to which no single change leads.
        let best = if size > 128 { [256, 4, 2, 512] } else { [64, 8, 8, 1024] };
        let [threads, queries, loads, workgroups, arithmetic] = self.tune([
            parameter("threads", 128, &[64, 256]).or_try(best[0]),
            parameter("queries", if chip.is_frugal { 4 } else { 8 }, &[4, 8, 16]).or_try(best[1]),
            parameter("loads", if chip.is_frugal { 1 } else { 4 }, &[1, 2, 4, 8]).or_try(best[2]),
            parameter("workgroups", chip.workgroups, &[64, 128, 256, 512, 1024, 2048])
                .or_try(best[3]),
            self.arithmetic(attention.cache_format(self.model.format).is_rotated(), 2),
        ]);
        let threads = threads.max(size / 4);
        let room = (chip.workgroup_bytes - 16 * threads) / (16 * (size + threads));
        let present = (runs.longest * attention.heads / attention.kv_heads).next_power_of_two();
        let fours = (queries.min(present) / 4).clamp(1, 1 << room.min(8 * threads / size).ilog2());
        let kernel = self.with_arithmetic(self.kernel("attention_rows"), arithmetic);
        let kernel = kernel.with("THREADS", threads).with("BATCH", loads);
        WorkSplit { kernel, queries: 4 * fours, tile: threads, workgroups }
    }

    fn split_for_tiles(&mut self, attention: &Attention) -> WorkSplit {
        let (chip, size) = (self.chip, attention.head_size);
        let [queries, mut tile, workgroups, via_halves] = self.tune([
            parameter("queries", if size > 256 { 32 } else { 64 }, &[32, 64, 128]),
            parameter("tokens", if size > 128 { 64 } else { 32 }, &[16, 32, 64]),
            parameter("workgroups", chip.workgroups, &[128, 512, 2048]),
            parameter("via halves", usize::from(chip.converts_slowly), &[0, 1]),
        ]);
        let mut queries = queries.min(self.stage_chip().tile_threads());
        // RDNA 3 holds a matrix of halves in twice NVIDIA's registers, so wide heads would spill.
        let shares_queries = chip.subgroup == 64 && size > 128;
        let bytes = |queries: usize, tile: usize| {
            let scores = 4 * tile.max(2048 / queries) + 16;
            let heads = tile + usize::from(shares_queries) * queries;
            heads * (2 * size + 16) + queries * (scores + 2 * tile + 16) + 16
        };
        while bytes(queries, tile) > chip.workgroup_bytes {
            if tile > 16 { tile /= 2 } else { queries /= 2 }
        }
        let kernel = self.tile_kernel("attention_tiles").with("VIA_HALVES", via_halves);
        WorkSplit {
            kernel: kernel.with("TILE", tile).with("SHARED_QUERIES", shares_queries),
            queries,
            tile: LEAST_PREFILL_SPLIT,
            workgroups,
        }
    }

    fn fits_fragments(&self, size: usize, format: CacheFormat) -> bool {
        let fits = staged_bytes(16, size, format) <= self.chip.fragment_bytes(FRAGMENT_WARPS);
        self.chip.has_fragments() && size <= MOST_FRAGMENT_HEAD && fits
    }

    fn split_for_fragments(&mut self, size: usize, format: CacheFormat) -> WorkSplit {
        let [bands, mut tile, step, workgroups] = self.tune([
            parameter("bands", 2, &[1]),
            parameter("tokens", 64, &[32]),
            parameter("step", 16, &[32]),
            parameter("workgroups", self.chip.workgroups, &[128, 512, 2048]),
        ]);
        // Queries of halves take twice the registers of bytes.
        let bands = bands.min(MOST_FRAGMENT_HEAD * 8 / bits(format.keys()) / size).max(1);
        while staged_bytes(tile, size, format) > self.chip.fragment_bytes(FRAGMENT_WARPS) {
            tile /= 2;
        }
        let kernel = self.fragment_kernel("attention_mma", FRAGMENT_WARPS);
        WorkSplit {
            kernel: kernel.with("BANDS", bands).with("TILE", tile).with("STEP", step.min(tile)),
            queries: 16 * bands * FRAGMENT_WARPS,
            tile: LEAST_PREFILL_SPLIT,
            workgroups,
        }
    }

    /// Appends the `fresh` keys and values, and returns where the prepared queries are.
    pub fn prepare_heads(
        &mut self,
        query: Option<Value>,
        fresh: Option<[Value; 2]>,
        attention: &Attention,
        cache: usize,
    ) -> usize {
        let Attention { kv_heads, head_size, ref rope, .. } = *attention;
        self.begin_plain("heads");
        let heads = if query.is_some() { attention.heads } else { 0 };
        let output = self.temporaries.take(self.rows * heads * head_size);
        let mut parameters = words![
            layer_words(attention.cache_shape(), attention.cache_format(self.model.format)),
            self.sections.rows[usize::from(self.has_kept_outputs)],
            attention.window.is_some(),
        ];
        for (part, input) in
            [query, fresh.map(|it| it[0]), fresh.map(|it| it[1])].into_iter().enumerate()
        {
            let bias = attention.biases[part].map(|bias| self.vector(bias));
            let (gains, epsilon) = self.gains(attention.norms[part]);
            parameters.extend(words![input.map(|it| self.at(it)), bias, gains, epsilon]);
        }
        parameters.extend(words![
            heads,
            kv_heads,
            attention.query_stride(),
            self.sections.turns[self.model.rope_number(rope)],
            rope.frequencies.len(),
            rope.pairing == hone_graph::Pairing::Adjacent,
            // The kernels work in powers of two.
            attention.scale * std::f32::consts::LOG2_E,
            attention.scale_growth.map_or(0.0, |it| it.rate),
            output,
        ]);
        let grid = [self.rows, heads + fresh.map_or(0, |_| 2 * kv_heads), 1];
        for size in attention.sizes() {
            let kernel = self.on_cache(self.kernel("heads"), attention).with("SIZE", size);
            let period = attention.scale_growth.map_or(0, |it| it.period);
            let launch = kernel.with("GROWTH_PERIOD", period).launch(grid, parameters.clone());
            self.push(launch.binding(Binding::Pool { pool: pool_of(attention), layer: cache }));
        }
        output
    }

    fn on_cache(&self, kernel: Variant, attention: &Attention) -> Variant {
        let format = attention.cache_format(self.model.format);
        kernel
            .with("SIZE", attention.head_size)
            .with("KEY_SIZE", attention.head_size)
            .with("VALUE_SIZE", attention.value_size)
            .with("KEY_BITS", bits(format.keys()))
            .with("VALUE_BITS", bits(format.values()))
            .with("SHARDS", self.shape.shards[pool_of(attention) as usize])
    }
}
