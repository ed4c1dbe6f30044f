//! The attention cache's memory, taken from the system in slabs as pages are first named.

#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::Range;
use std::ptr::NonNull;

use hone_graph::{CacheFormat, CacheShape, DeviceError, Indexer, PAGE_TOKENS, PageId, PageMemory};
use memmap2::MmapMut;

use crate::attention::Layout;
use crate::memory::map;

/// Large enough for the system to use huge pages, and small enough to come back soon.
const SLAB_BYTES: usize = 8 << 20;

pub struct Pages {
    format: CacheFormat,
    /// Each with its offset in a page.
    pub caches: Vec<(usize, CacheShape)>,
    page_bytes: usize,
    pages_per_slab: usize,
    slabs: Vec<Option<Slab>>,
}

struct Slab {
    memory: MmapMut,
    in_use: Vec<bool>,
}

/// One layer's view of the pages, which the tasks of an op share.
pub struct Cache<'a> {
    pub layout: Layout,
    /// Where the layer starts in each page, for those that are committed.
    starts: Vec<Option<NonNull<u8>>>,
    pages_per_slab: usize,
    page_bytes: usize,
    heads: usize,
    borrow: PhantomData<&'a mut Pages>,
}

// SAFETY: it hands out only raw pointers, whose users keep threads apart.
unsafe impl Sync for Cache<'_> {}

impl Pages {
    pub fn new(caches: impl Iterator<Item = CacheShape>, format: CacheFormat) -> Self {
        let caches = Vec::from_iter(CacheShape::offsets(caches, format));
        let page_bytes: usize = caches.iter().map(|(_, shape)| shape.page_bytes(format)).sum();
        let pages_per_slab = SLAB_BYTES.div_ceil(page_bytes.max(1 << 12));
        Self { format, caches, page_bytes, pages_per_slab, slabs: Vec::new() }
    }

    /// One KV head's part of a committed page.
    pub fn head(&mut self, page: PageId, cache: usize, head: usize) -> (Layout, &mut [u8]) {
        let (offset, shape) = self.caches[cache];
        let layout = Layout { format: self.format, shape };
        let page = self.commit(page).expect("a committed page");
        (layout, &mut page[offset + head * layout.bytes()..])
    }

    pub fn commit(&mut self, page: PageId) -> Result<&mut [u8], DeviceError> {
        let (slab, index) =
            (page as usize / self.pages_per_slab, page as usize % self.pages_per_slab);
        self.slabs.resize_with(self.slabs.len().max(slab + 1), || None);
        let slab = match &mut self.slabs[slab] {
            Some(slab) => slab,
            empty => {
                let memory = map("the context", self.pages_per_slab * self.page_bytes)?;
                empty.insert(Slab { memory, in_use: vec![false; self.pages_per_slab] })
            }
        };
        slab.in_use[index] = true;
        Ok(&mut slab.memory[index * self.page_bytes..][..self.page_bytes])
    }

    pub fn cache(&mut self, number: usize) -> Cache<'_> {
        let (offset, shape) = self.caches[number];
        let start = |slab: &mut Slab| NonNull::from(&mut slab.memory[offset..]).cast();
        Cache {
            layout: Layout { format: self.format, shape },
            starts: self.slabs.iter_mut().map(|slab| slab.as_mut().map(start)).collect(),
            pages_per_slab: self.pages_per_slab,
            page_bytes: self.page_bytes,
            heads: shape.heads,
            borrow: PhantomData,
        }
    }

    pub fn read(&mut self, page: PageId, to: &mut Vec<u8>) -> Result<(), DeviceError> {
        let (heads, indexes, earlier) = (self.heads(), self.indexes(), to.len());
        to.resize(earlier + self.page_bytes, 0);
        let page = self.commit(page)?;
        for (start, layout) in heads {
            let records =
                to[earlier + start..][..layout.bytes()].chunks_mut(layout.bytes() / PAGE_TOKENS);
            records.enumerate().for_each(|(token, it)| layout.read(&page[start..], token, it));
        }
        indexes.into_iter().for_each(|it| to[earlier..][it.clone()].copy_from_slice(&page[it]));
        Ok(())
    }

    pub fn write(&mut self, page: PageId, portable: &[u8]) -> Result<(), DeviceError> {
        if portable.len() != self.page_bytes {
            return Err(DeviceError::InvalidStep("a page has the wrong size"));
        }
        let (heads, indexes) = (self.heads(), self.indexes());
        let page = self.commit(page)?;
        for (start, layout) in heads {
            let records = portable[start..][..layout.bytes()].chunks(layout.bytes() / PAGE_TOKENS);
            records.enumerate().for_each(|(token, it)| layout.write(&mut page[start..], token, it));
        }
        indexes.into_iter().for_each(|it| page[it.clone()].copy_from_slice(&portable[it]));
        Ok(())
    }

    /// The bytes of each cache's indexer, which are the same in both layouts.
    fn indexes(&self) -> Vec<Range<usize>> {
        let within = self.caches.iter().map(|(at, shape)| (at, shape.index_bytes(self.format)));
        within.map(|(at, bytes)| at + bytes.start..at + bytes.end).collect()
    }

    /// Where each KV head of each cache starts, which is the same in both layouts.
    fn heads(&self) -> Vec<(usize, Layout)> {
        let heads = self.caches.iter().flat_map(|&(offset, shape)| {
            let layout = Layout { format: self.format, shape };
            (0..shape.heads).map(move |head| (offset + head * layout.bytes(), layout))
        });
        heads.collect()
    }
}

impl PageMemory for Pages {
    fn commit_pages(&mut self, pages: &[PageId]) -> Result<(), DeviceError> {
        pages.iter().try_for_each(|&page| self.commit(page).map(drop))
    }

    fn release_pages(&mut self, pages: &[PageId]) {
        for &page in pages {
            let Some(slab) = self.slabs.get_mut(page as usize / self.pages_per_slab) else {
                continue;
            };
            slab.take_if(|slab| {
                slab.in_use[page as usize % self.pages_per_slab] = false;
                !slab.in_use.contains(&true)
            });
        }
    }
}

impl Cache<'_> {
    /// One KV head's part of a committed page.
    #[inline(always)]
    pub fn head(&self, page: PageId, head: usize) -> NonNull<[u8]> {
        assert!(head < self.heads);
        self.part(page, head * self.layout.bytes(), self.layout.bytes())
    }

    /// The indexer's key for one of a committed page's blocks.
    #[inline(always)]
    pub fn index_key(&self, page: PageId, block: usize) -> NonNull<[u8]> {
        assert!(block < Indexer::PAGE_BLOCKS);
        let keys = self.layout.shape.index_bytes(self.layout.format);
        let len = keys.len() / Indexer::PAGE_BLOCKS;
        self.part(page, keys.start + block * len, len)
    }

    #[inline(always)]
    fn part(&self, page: PageId, offset: usize, len: usize) -> NonNull<[u8]> {
        let (slab, index) =
            (page as usize / self.pages_per_slab, page as usize % self.pages_per_slab);
        let start = self.starts[slab].expect("a step's pages are committed");
        // SAFETY: the page lies within its slab, and both callers stay within the page.
        NonNull::slice_from_raw_parts(unsafe { start.add(index * self.page_bytes + offset) }, len)
    }
}
