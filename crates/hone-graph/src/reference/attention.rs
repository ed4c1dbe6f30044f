//! Attention over pages in the portable layout, and over windows.

use super::math::{dot, rms_norm, sigmoid, softmax};
use super::{Reference, Rows};
use crate::cache::hadamard;
use crate::{Attention, CacheFormat, CacheShape, PAGE_TOKENS, Slot, Span, Step};

const QUERY: usize = 0;
const KEY: usize = 1;
const VALUE: usize = 2;

impl Reference {
    pub(super) fn store_kv(
        &mut self,
        step: &Step,
        [keys, values]: [&Rows; 2],
        attention: &Attention,
        cache: usize,
    ) {
        let format = attention.cache_format(self.format);
        for (span, rows) in step.spans_with_rows() {
            for (row, position) in rows.zip(span.position..) {
                let rotary = span.rope_position(position - span.position);
                for head in 0..attention.kv_heads {
                    let key = self.prepared(attention, KEY, &keys[row], head, rotary);
                    let value = self.prepared(attention, VALUE, &values[row], head, rotary);
                    let records = self.records(span, attention, cache, head, position);
                    format.keys().encode(&key, records.0);
                    format.values().encode(&value, records.1);
                }
            }
        }
    }

    pub(super) fn attend(
        &mut self,
        step: &Step,
        (queries, [row_sinks, biases]): (&Rows, [Option<&Rows>; 2]),
        selected: Option<Vec<Vec<usize>>>,
        attention: &Attention,
        cache: usize,
    ) -> Rows {
        let (format, size) = (attention.cache_format(self.format), attention.head_size);
        let sinks = attention.sinks.map(|it| self.graph[it].to_f32());
        let group = attention.heads / attention.kv_heads;
        let mut output = vec![Vec::new(); step.rows()];
        for (span, rows) in step.spans_with_rows() {
            for kv_head in 0..attention.kv_heads {
                let mut context =
                    vec![(vec![0.0; size], vec![0.0; attention.value_size]); span.end()];
                for (position, (key, value)) in context.iter_mut().enumerate() {
                    let records = self.records(span, attention, cache, kv_head, position);
                    format.keys().decode(records.0, key);
                    format.values().decode(records.1, value);
                }
                for (row, position) in rows.clone().zip(span.position..) {
                    let rotary = span.rope_position(position - span.position);
                    let all = attention.first_seen(position)..attention.reach(span, position).end;
                    let seen: &Vec<_> = &match &selected {
                        Some(selected) => selected[row].iter().map(|&at| &context[at]).collect(),
                        None => context[all].iter().collect(),
                    };
                    for head in kv_head * group..(kv_head + 1) * group {
                        let mut query =
                            self.prepared(attention, QUERY, &queries[row], head, rotary);
                        (self.round)(&mut query);
                        let sink = sinks.as_ref().map(|sinks| sinks[head]);
                        let sink = sink.or(row_sinks.map(|sinks| sinks[row][head]));
                        let len = attention.biased_tokens();
                        let bias = biases.map_or(&[][..], |it| &it[row][head * len..][..len]);
                        let scale = attention.scale_at(position);
                        let mut mixed = rotated(format, mix(&query, seen, scale, bias, sink));
                        let stride = attention.query_stride();
                        let gate = &queries[row][head * stride..][size..stride];
                        mixed.iter_mut().zip(gate).for_each(|(x, &gate)| *x *= sigmoid(gate));
                        output[row].extend(mixed);
                    }
                }
            }
        }
        output
    }

    /// One head of a row's queries, keys or values, as it meets the cache.
    fn prepared(
        &self,
        attention: &Attention,
        part: usize,
        row: &[f32],
        head: usize,
        position: [u32; 3],
    ) -> Vec<f32> {
        let size = if part == VALUE { attention.value_size } else { attention.head_size };
        let start = head * if part == QUERY { attention.query_stride() } else { size };
        let mut head = row[start..][..size].to_vec();
        if let Some(bias) = attention.biases[part] {
            let bias = self.graph[bias].to_f32();
            head.iter_mut().zip(&bias[start..]).for_each(|(x, bias)| *x += bias);
        }
        if let Some(norm) = attention.norms[part] {
            head = rms_norm(&self.graph, norm, &head);
        }
        if part != VALUE {
            attention.rope.rotate(&mut head, &attention.rope.sin_cos(position).collect::<Vec<_>>());
        }
        rotated(attention.cache_format(self.format), head)
    }

    /// One token's key record and value record.
    fn records(
        &mut self,
        span: &Span,
        attention: &Attention,
        cache: usize,
        head: usize,
        position: usize,
    ) -> (&mut [u8], &mut [u8]) {
        let (format, shape) = (attention.cache_format(self.format), attention.cache_shape());
        let token = if attention.window.is_some() {
            self.sliding_token(span.slot, cache, head, shape, position)
        } else {
            let (start, _) = self.graph.cache_offsets(format).nth(cache).expect("a known cache");
            let token_bytes = format.token_bytes(shape);
            let offset = start + (head * PAGE_TOKENS + position % PAGE_TOKENS) * token_bytes;
            &mut self.page(span.pages[position / PAGE_TOKENS])[offset..][..token_bytes]
        };
        token.split_at_mut(format.keys().record_bytes(shape.head_size))
    }

    /// Calls `visit` with each token's records, in the order of a snapshot after `len` tokens.
    pub(super) fn for_each_in_window(
        &mut self,
        slot: Slot,
        len: usize,
        mut visit: impl FnMut(&mut [u8]),
    ) {
        let caches: Vec<CacheShape> = self.graph.sliding_caches().collect();
        for (cache, shape) in caches.into_iter().enumerate() {
            for head in 0..shape.heads {
                for age in (1..=self.graph.window_tokens()).rev() {
                    match len.checked_sub(age) {
                        Some(at) => visit(self.sliding_token(slot, cache, head, shape, at)),
                        None => visit(&mut vec![0; CacheFormat::F16.token_bytes(shape)]),
                    }
                }
            }
        }
    }

    /// Nothing is ever forgotten here.
    fn sliding_token(
        &mut self,
        slot: Slot,
        cache: usize,
        head: usize,
        shape: CacheShape,
        position: usize,
    ) -> &mut [u8] {
        let token_bytes = CacheFormat::F16.token_bytes(shape);
        let tokens = self.sequences.entry(slot).or_default().windows.entry((cache, head));
        let tokens = tokens.or_default();
        tokens.resize(tokens.len().max((position + 1) * token_bytes), 0);
        &mut tokens[position * token_bytes..][..token_bytes]
    }
}

fn rotated(format: CacheFormat, mut head: Vec<f32>) -> Vec<f32> {
    if format.is_rotated() {
        hadamard(&mut head);
    }
    head
}

fn mix(
    query: &[f32],
    context: &[&(Vec<f32>, Vec<f32>)],
    scale: f32,
    bias: &[f32],
    sink: Option<f32>,
) -> Vec<f32> {
    let mut weights: Vec<f32> = context.iter().map(|(key, _)| dot(query, key) * scale).collect();
    weights.iter_mut().rev().zip(bias.iter().rev()).for_each(|(score, bias)| *score += bias);
    weights.extend(sink);
    softmax(&mut weights);
    let mut mixed = vec![0.0; context[0].1.len()];
    for (weight, (_, value)) in weights.iter().zip(context) {
        mixed.iter_mut().zip(value).for_each(|(sum, x)| *sum += weight * x);
    }
    mixed
}
