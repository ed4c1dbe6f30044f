//! How much memory a loaded model may use.

use hone_placement::Layout;

#[derive(Clone, Copy, Debug)]
pub struct Budget {
    /// All the memory that hone may use.
    pub limit: usize,
    /// The weights and working memory.
    pub fixed: usize,
    /// With a sequence that fills the window.
    pub least: usize,
    pub window: usize,
}

impl Budget {
    pub fn of(layout: &Layout) -> Self {
        let (fixed, least) = (layout.sum(|it| it.fixed_bytes), layout.sum(|it| it.memory_bytes));
        Self { limit: fixed + layout.context_bytes, fixed, least, window: layout.window }
    }

    /// What is left for context when the model has `share` of the limit.
    pub fn context_bytes(&self, share: usize) -> usize {
        share.min(self.limit).max(self.least) - self.fixed
    }
}

#[cfg(test)]
mod tests {
    use hone_graph::CacheFormat;
    use hone_testkit::preset_graph;

    use super::*;

    const GIB: usize = 1 << 30;

    #[test]
    fn the_window_is_what_the_limit_holds() {
        let graph = preset_graph("tiny-llama", "q4_k_m");
        let needs = hone_placement::MemoryNeeds::of(&graph, CacheFormat::F16, None);
        let budget = |limit| {
            let limits = hone_placement::Limits { memory: Some(limit), ..Default::default() };
            Budget::of(&limits.select_devices(GIB, &[]).unwrap().lay_out(&needs, 1 << 20, 1 << 20))
        };
        assert_eq!(budget(64 * GIB).window, 1 << 20);
        let tight = budget(GIB / 4);
        assert!(tight.window < 1 << 20 && tight.least <= GIB / 4);
        assert_eq!(budget(tight.fixed).window, 0);
    }
}
