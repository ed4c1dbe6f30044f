//! Attention's launches: appending to a cache, attending to it, and merging the splits.

use hone_gpu::{Address, Fields};
use hone_graph::cache::Encoding;
use hone_graph::{Attention, CacheShape, Pairing, Value};

use super::planner::Planner;
use crate::attention_blocks::{Blocks, WARPGROUP};
use crate::attention_split::View;
use crate::launch::Variant;
use crate::model::Model;
use crate::tables::view_offset;

impl Planner<'_> {
    /// Prepares the queries, and appends the keys and values, of which either may be absent.
    pub fn store_kv(
        &mut self,
        query: Option<Value>,
        kv: Option<[Value; 2]>,
        layer: &Attention,
        cache: usize,
    ) {
        let (Model { weights, tables, .. }, scratch) = (self.model, &self.model.scratch.attention);
        let (heads, kv_heads) =
            (query.map_or(0, |_| layer.heads), kv.map_or(0, |_| layer.kv_heads));
        let all_heads = heads + 2 * kv_heads;
        let name = format!("append {heads}/{kv_heads}x{}", layer.head_size);
        self.begin_plain(&name, self.rows * all_heads * layer.head_size * 5 / 4);
        // A step with warps to spare gives each one head.
        let most = if self.rows > self.model.chip.multiprocessors { 8 } else { 1 };
        let together = 1 << (heads | kv_heads | most).trailing_zeros();
        for size in layer.sizes() {
            let grid = [self.rows, all_heads.div_ceil(4 * together), 1];
            let launch = self.heads_kernel(layer, size).launch("append", grid, 128);
            let mut launch = launch.wide([tables + view_offset(self.view(layer))]);
            let inputs = [query, kv.map(|it| it[0]), kv.map(|it| it[1])].into_iter();
            let strides = [layer.query_stride(), layer.head_size, layer.value_size];
            for (part, (input, stride)) in inputs.zip(strides).enumerate() {
                let (norm, bias) = (layer.norms[part], layer.biases[part]);
                let vectors = [bias, norm.map(|it| it.weight)];
                launch = launch
                    .wide([input.map_or(0, |input| self.at(input))])
                    .wide(vectors.map(|it| it.map_or(0, |it| weights.vector(it))))
                    .floats([norm.map_or(0.0, |norm| norm.epsilon)])
                    .ints([stride]);
            }
            let launch = launch
                .wide([weights.frequencies(&layer.rope), scratch.query_codes, scratch.query_scales])
                .wide([self.cache_offset(layer, cache)])
                .floats([
                    layer.scale,
                    layer.scale_growth.map_or(0.0, |it| it.rate),
                    layer.rope.gain,
                ])
                .ints([heads, kv_heads, layer.rope.frequencies.len()]);
            self.push(
                launch.ints([usize::from(layer.rope.pairing == Pairing::Adjacent), together]),
            );
        }
    }

    /// The queries have been prepared.
    pub fn attend(&mut self, query: Value, layer: &Attention, cache: usize, output: Value) {
        let (model, scratch, view) = (self.model, &self.model.scratch.attention, self.view(layer));
        let Attention { heads, kv_heads, head_size, .. } = *layer;
        let (format, tables) = (layer.cache_format(model.format), model.tables + view_offset(view));
        let widest = model.widest_attention(view.slides).unwrap_or(layer);
        let biases = layer.distance_bias.map_or(0, |it| self.at(it));
        let lists = self.shape.work[view.number()].into_iter().enumerate();
        for (list, len) in lists.filter(|&(_, len)| len > 0) {
            let (name, choices) = model.attention_stage(widest, list);
            self.walk.begin(name, choices, None, (self.at(output), self.rows * output.width));
            let blocks = model.attention_blocks(widest, list);
            let kernel = self.attention_kernel(layer, blocks);
            let launch = kernel.launch("attend", [len, kv_heads, 1], 32 * blocks.warps(head_size));
            let launch = launch
                .shared(blocks.shared_bytes(format, layer))
                .wide([tables, scratch.query_codes, scratch.query_scales])
                .wide([scratch.partials, scratch.weights, self.cache_offset(layer, cache)]);
            let launch = launch.ints([list, heads, heads / kv_heads]);
            self.push(launch.wide([model.scratch.indexer.lists, biases]));
        }

        let warps_per_head = self.warps_per_head(layer);
        let warps = warps_per_head.max(4);
        let grid = [self.rows, heads.div_ceil(warps / warps_per_head), 1];
        let launch = self.heads_kernel(layer, layer.value_size).launch("merge", grid, 32 * warps);
        let gates = if layer.gated { self.at(query) } else { 0 };
        let launch =
            launch.wide([tables, scratch.partials, scratch.weights, gates, self.at(output)]);
        let sinks = layer.sinks.map(|it| model.weights.vector(it));
        let sinks = sinks.or(layer.row_sinks.map(|it| self.at(it)));
        self.push(launch.ints([heads]).wide([sinks.unwrap_or(0)]));
    }

    fn attention_kernel(&self, layer: &Attention, blocks: Blocks) -> Variant {
        let kernel = match blocks.is_hopper {
            true => self
                .cache_kernel("hopper_attention.cu", layer)
                .with("WARPGROUPS", blocks.query_warps / WARPGROUP),
            false => self
                .cache_kernel("attention.cu", layer)
                .with("QUERY_WARPS", blocks.query_warps)
                .with("QUERY_TILES", blocks.query_tiles)
                .with("KEY_WARPS", blocks.key_warps)
                .with("HELD", u8::from(blocks.held))
                .with("TOKENS", blocks.tokens)
                .with("RESIDENT", blocks.resident),
        };
        let indexer = layer.indexer.filter(|_| self.shape.scores > 0);
        let kernel = kernel.with("CHOSEN", indexer.map_or(0, |it| it.chosen));
        let kernel = kernel.with("WINDOW", layer.window.unwrap_or(0));
        let kernel = kernel.with("BIASED", layer.biased_tokens());
        kernel.with("MASK", layer.mask as usize).with("STAGES", blocks.stages)
    }

    fn view(&self, layer: &Attention) -> View {
        View { slides: layer.window.is_some(), outputs_only: self.rows < self.shape.rows }
    }

    /// The warps that merge one head's partial results.
    fn warps_per_head(&self, layer: &Attention) -> usize {
        if self.shape.finely_split[self.view(layer).number()] {
            if self.rows > 2 { 4 } else { 16 }
        } else {
            1
        }
    }

    pub fn cache_offset(&self, layer: &Attention, cache: usize) -> Address {
        let (graph, format) = (&self.model.graph, layer.cache_format(self.model.format));
        let bytes = |shape: CacheShape| shape.page_bytes(format);
        match layer.window {
            Some(_) => graph.sliding_caches().take(cache).map(bytes).sum(),
            None => graph.caches().take(cache).map(bytes).sum(),
        }
    }

    fn cache_kernel(&self, file: &'static str, layer: &Attention) -> Variant {
        let format = layer.cache_format(self.model.format);
        let bits = |encoding: Encoding| encoding.code_bytes(8);
        let kernel = Variant::of(file)
            .with("HEAD_SIZE", layer.head_size)
            .with("VALUE_SIZE", layer.value_size);
        kernel.with("KEY_BITS", bits(format.keys())).with("VALUE_BITS", bits(format.values()))
    }

    fn heads_kernel(&self, layer: &Attention, size: usize) -> Variant {
        let kernel = self
            .cache_kernel("attention_heads.cu", layer)
            .with("WARPS_PER_HEAD", self.warps_per_head(layer));
        let kernel = kernel.with("AXES", u8::from(layer.rope.axes.iter().any(|&axis| axis > 0)));
        let sinks = if layer.row_sinks.is_some() { 2 } else { u8::from(layer.sinks.is_some()) };
        let kernel = kernel.with("SINKS", sinks).with("SIZE", size);
        let kernel = kernel.with("ROPE_GAIN", u8::from(layer.rope.gain != 1.0));
        let kernel = kernel.with("GROWTH_PERIOD", layer.scale_growth.map_or(0, |it| it.period));
        kernel.with("BIASED", u8::from(layer.biases.iter().any(Option::is_some)))
    }
}
