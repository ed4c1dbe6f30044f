//! A memory for a quarter of the experts, under routing that is skewed, even, or changes.

use hone_residency::Residency;

const LAYERS: usize = 4;
const EXPERTS: usize = 64;
const ROOM: usize = LAYERS * EXPERTS / 4;

struct Memory {
    residency: Residency,
    random: fastrand::Rng,
    uploads: usize,
}

impl Memory {
    fn new() -> Self {
        let (residency, random) =
            (Residency::new(LAYERS, EXPERTS, 64.0), fastrand::Rng::with_seed(1));
        let mut memory = Self { residency, random, uploads: 0 };
        memory.fill(ROOM);
        memory
    }

    fn fill(&mut self, count: usize) {
        for expert in self.residency.hottest_absent(count) {
            self.residency.set_resident(expert, true);
            self.uploads += 1;
        }
    }

    /// The share of hits, where this share of choices goes to the quarter that starts at `first`.
    fn run(&mut self, tokens: usize, first: usize, share: f32) -> f32 {
        let mut hits = 0;
        for _ in 0..tokens {
            for layer in 0..LAYERS {
                let mut uses = [0; EXPERTS];
                for _ in 0..4 {
                    let range = if self.random.f32() < share { 0..16 } else { 16..EXPERTS };
                    let expert = (first + self.random.usize(range)) % EXPERTS;
                    uses[expert] += 1;
                    hits += usize::from(self.residency.is_resident(layer * EXPERTS + expert));
                }
                self.residency.record(layer, 1, uses);
            }
            let displaced = self.residency.displaced(0, 8);
            displaced.iter().for_each(|&it| self.residency.set_resident(it, false));
            self.fill(displaced.len());
        }
        hits as f32 / (tokens * LAYERS * 4) as f32
    }
}

#[test]
fn an_empty_memory_fills_evenly() {
    let memory = Memory::new();
    assert!(
        (0..LAYERS * EXPERTS).all(|it| memory.residency.is_resident(it) == (it % EXPERTS < 16))
    );
}

#[test]
fn it_finds_the_busy_experts_and_follows_when_they_change() {
    let mut memory = Memory::new();
    for first in [20, 40] {
        assert!(memory.run(20, first, 0.8) < 0.5);
        memory.run(150, first, 0.8);
        let uploads = memory.uploads;
        let hits = memory.run(200, first, 0.8);
        assert!(hits > 0.77 && memory.uploads - uploads < 10, "{hits}");
    }
}

#[test]
fn even_routing_moves_few_experts() {
    let mut memory = Memory::new();
    memory.run(300, 0, 0.25);
    let uploads = memory.uploads;
    memory.run(300, 0, 0.25);
    // A token has 12 misses.
    assert!(memory.uploads - uploads < 300, "{}", memory.uploads - uploads);
}

#[test]
fn a_long_prompt_decides_at_once_and_then_gives_way() {
    let mut memory = Memory::new();
    for layer in 0..LAYERS {
        memory.residency.record(layer, 4096, (0..EXPERTS).map(|it| 1024 * u32::from(it >= 48)));
    }
    assert_eq!(memory.residency.displaced(0, usize::MAX).len(), ROOM);
    assert_eq!(memory.residency.displaced(10, usize::MAX).len(), ROOM - 10);
    memory.run(200, 20, 0.8);
    assert!(memory.run(100, 20, 0.8) > 0.75);
}
