//! The attention cache's pages, in slabs that come and go with them.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use hone_gpu::{Address, Result};
use hone_graph::{CacheFormat, Graph, PAGE_TOKENS, PageId};

use crate::driver::{Buffer, Context, Stream};

/// The driver rounds up to 2 MiB, which this makes a small loss.
const SLAB_BYTES: usize = 32 << 20;

pub struct Pages {
    context: Arc<Context>,
    stream: Arc<Stream>,
    pub page_bytes: usize,
    per_slab: usize,
    /// Page `p` lies in slab `p / per_slab`, since callers reuse low numbers first.
    slabs: HashMap<usize, Slab>,
}

struct Slab {
    buffer: Buffer,
    in_use: HashSet<PageId>,
}

impl Pages {
    pub fn new(context: &Arc<Context>, stream: &Arc<Stream>, page_bytes: usize) -> Self {
        let per_slab = (SLAB_BYTES / page_bytes.max(1)).max(1);
        let (context, stream) = (context.clone(), stream.clone());
        Self { context, stream, page_bytes, per_slab, slabs: HashMap::new() }
    }

    /// Gives every page memory, or none of them.
    pub fn commit(&mut self, pages: impl Iterator<Item = PageId> + Clone) -> Result<()> {
        let (per_slab, bytes) = (self.per_slab, self.per_slab * self.page_bytes);
        let slabs = pages.clone().map(|page| page as usize / per_slab);
        let missing: BTreeSet<usize> =
            slabs.filter(|slab| !self.slabs.contains_key(slab)).collect();
        if !missing.is_empty() {
            const WHAT: &str = "more context";
            self.context.ensure_free(WHAT, missing.len() * bytes)?;
            let buffers = missing.iter().map(|_| Buffer::new(&self.context, WHAT, bytes));
            for (buffer, &index) in buffers.collect::<Result<Vec<_>>>()?.into_iter().zip(&missing) {
                // What other programs left there must not end up in saved context.
                self.stream.clear(buffer.address, buffer.len)?;
                self.slabs.insert(index, Slab { buffer, in_use: HashSet::new() });
            }
        }
        for page in pages {
            self.slabs
                .entry(page as usize / per_slab)
                .and_modify(|slab| _ = slab.in_use.insert(page));
        }
        Ok(())
    }

    pub fn address(&self, page: PageId) -> Address {
        let (slab, index) = (page as usize / self.per_slab, page as usize % self.per_slab);
        self.slabs[&slab].buffer.address + (index * self.page_bytes)
    }

    pub fn release(&mut self, pages: &[PageId]) {
        for page in pages {
            self.slabs
                .entry(*page as usize / self.per_slab)
                .and_modify(|slab| _ = slab.in_use.remove(page));
        }
        if self.slabs.values().any(|slab| slab.in_use.is_empty()) {
            // A running step may still read them. If this fails, so does the next step.
            let _ = self.stream.wait();
            self.slabs.retain(|_, slab| !slab.in_use.is_empty());
        }
    }
}

/// The runs of a page's bytes as `kv_cache.cuh` has them, in the portable order.
pub fn runs(graph: &Graph, format: CacheFormat) -> impl Iterator<Item = Range<usize>> {
    graph.cache_offsets(format).flat_map(move |(start, cache)| {
        let size = cache.head_size;
        let (keys, values) =
            (format.keys().code_bytes(size), format.values().code_bytes(cache.value_size));
        let scale = format.keys().record_bytes(size) - keys;
        // In a token's order: the length, and the bytes that each token has in earlier planes.
        let fields =
            [(keys, 0), (scale, keys + values), (values, keys), (scale, keys + values + scale)];
        let index = cache.index_bytes(format);
        let records = (0..cache.heads * PAGE_TOKENS).flat_map(move |index| {
            let head = start + index / PAGE_TOKENS * format.head_page_bytes(cache);
            fields.map(|(len, earlier)| {
                let at = head + PAGE_TOKENS * earlier + index % PAGE_TOKENS * len;
                at..at + len
            })
        });
        records.chain(std::iter::once(start + index.start..start + index.end))
    })
}
