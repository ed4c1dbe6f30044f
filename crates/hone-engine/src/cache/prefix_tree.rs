//! The prefix tree: which page holds which tokens, and who uses it. It touches no device.
//!
//! Every page is a node from the moment it is allocated, so a prefix can be shared while its
//! sequence still runs. Only full nodes have children with tokens. Siblings may be equal.

use std::collections::{BTreeSet, HashMap};
use std::ops::Index;
use std::time::Instant;

use hone_graph::{PAGE_TOKENS, PageId};

use super::key::PrefixKey;

pub struct Node {
    parent: Option<PageId>,
    /// The position of the page's first token.
    pub start: usize,
    /// Stands for all tokens before the page. Set with the first token.
    pub prefix: PrefixKey,
    /// The tokens whose keys and values are in the page.
    pub tokens: Vec<u32>,
    users: usize,
    last_used: Instant,
}

/// The first `len` tokens of a sequence, of which the last lies in `page`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PrefixEnd {
    pub len: usize,
    pub page: PageId,
}

/// What the tree has of a prompt.
#[derive(Default)]
pub struct Overlap {
    /// For each page on the way, the length of the prompt that agrees up to and within it.
    pub pages: HashMap<PageId, usize>,
    pub deepest: Option<PrefixEnd>,
    /// Whether a sequence goes on from there with another token.
    pub diverged: bool,
}

#[derive(Default)]
pub struct PrefixTree {
    nodes: Vec<Option<Node>>,
    children: HashMap<Option<PageId>, Vec<PageId>>,
    free: BTreeSet<PageId>,
    /// Nodes with no user and no child, least recently used first.
    idle_leaves: BTreeSet<(Instant, PageId)>,
    held: usize,
}

impl PrefixTree {
    pub fn len(&self) -> usize {
        self.nodes.len() - self.free.len()
    }

    /// The number of pages in use. All others can be evicted, leaves first.
    pub fn held(&self) -> usize {
        self.held
    }

    pub fn nodes(&self) -> impl Iterator<Item = (PageId, &Node)> {
        (0..).zip(&self.nodes).filter_map(|(page, node)| Some((page, node.as_ref()?)))
    }

    pub fn is_held(&self, page: PageId) -> bool {
        self[page].users > 0
    }

    pub fn is_idle_leaf(&self, page: PageId) -> bool {
        !self.is_held(page) && self.children(Some(page)).is_empty()
    }

    pub fn oldest_idle_leaf(&self) -> Option<(Instant, PageId)> {
        self.idle_leaves.first().copied()
    }

    pub fn overlap(&self, tokens: &[u32]) -> Overlap {
        let mut overlap = Overlap::default();
        let mut parents = vec![None];
        while let Some(parent) = parents.pop() {
            for &page in self.children(parent) {
                let node = &self[page];
                let equal = common_prefix(&node.tokens, &tokens[node.start..]);
                if equal == 0 {
                    continue;
                }
                let len = node.start + equal;
                overlap.pages.insert(page, len);
                if overlap.deepest.is_none_or(|deepest| len > deepest.len) {
                    let goes_on =
                        equal < node.tokens.len() || !self.children(Some(page)).is_empty();
                    overlap.deepest = Some(PrefixEnd { len, page });
                    overlap.diverged = goes_on && len < tokens.len();
                }
                if equal == PAGE_TOKENS {
                    parents.push(Some(page));
                }
            }
        }
        overlap
    }

    /// The pages from the root to `page`.
    pub fn path(&self, page: PageId) -> Vec<PageId> {
        let upwards = std::iter::successors(Some(page), |&page| self[page].parent);
        let mut path: Vec<PageId> = upwards.collect();
        path.reverse();
        path
    }

    /// Adds an empty page, held once, under a held parent.
    pub fn allocate(&mut self, parent: Option<PageId>, now: Instant) -> PageId {
        let page = self.free.pop_first().unwrap_or_else(|| {
            self.nodes.push(None);
            self.nodes.len() as PageId - 1
        });
        let start = parent.map_or(0, |parent| self[parent].start + PAGE_TOKENS);
        let (prefix, tokens) = (PrefixKey::ROOT, Vec::new());
        self.nodes[page as usize] =
            Some(Node { parent, start, prefix, tokens, users: 1, last_used: now });
        self.children.entry(parent).or_default().push(page);
        self.held += 1;
        page
    }

    /// Records that a sequence's `pages` now hold `tokens`, of which `known` were recorded before.
    pub fn commit(&mut self, pages: &[PageId], tokens: &[u32], known: usize) {
        let chunks = pages.iter().zip(tokens.chunks(PAGE_TOKENS));
        for (&page, tokens) in chunks.skip(known / PAGE_TOKENS) {
            if let (Some(parent), true) = (self[page].parent, self[page].tokens.is_empty()) {
                self.node(page).prefix = self[parent].prefix.then(&self[parent].tokens);
            }
            let recorded = &mut self.node(page).tokens;
            recorded.extend(&tokens[recorded.len()..]);
        }
    }

    pub fn hold(&mut self, page: PageId) {
        self.idle_leaves.remove(&(self[page].last_used, page));
        self.held += usize::from(!self.is_held(page));
        self.node(page).users += 1;
    }

    pub fn release(&mut self, page: PageId, now: Instant) {
        let node = self.node(page);
        node.users -= 1;
        node.last_used = now;
        self.held -= usize::from(!self.is_held(page));
        self.note_if_idle_leaf(page);
    }

    /// Removes an idle leaf.
    pub fn remove(&mut self, page: PageId) {
        assert!(self.idle_leaves.remove(&(self[page].last_used, page)), "not an idle leaf");
        let parent = self[page].parent;
        self.nodes[page as usize] = None;
        self.free.insert(page);
        self.children.remove(&Some(page));
        self.children.entry(parent).or_default().retain(|&child| child != page);
        if let Some(parent) = parent {
            self.note_if_idle_leaf(parent);
        }
    }

    fn note_if_idle_leaf(&mut self, page: PageId) {
        if self.is_idle_leaf(page) {
            self.idle_leaves.insert((self[page].last_used, page));
        }
    }

    fn children(&self, parent: Option<PageId>) -> &[PageId] {
        self.children.get(&parent).map_or(&[], Vec::as_slice)
    }

    fn node(&mut self, page: PageId) -> &mut Node {
        self.nodes[page as usize].as_mut().expect("a page in the tree")
    }
}

impl Index<PageId> for PrefixTree {
    type Output = Node;

    fn index(&self, page: PageId) -> &Node {
        self.nodes[page as usize].as_ref().expect("a page in the tree")
    }
}

pub fn common_prefix(a: &[u32], b: &[u32]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}
