//! Attention to the blocks that an indexer chooses.

use hone_graph::Pairing::{Adjacent, Halves};
use hone_graph::cache::Encoding;
use hone_graph::{Attention, CacheFormat, Graph, Indexer, PAGE_TOKENS, Span, noise_page};
use hone_weights::TensorType::F32;

use super::attention::{WIDTH, check_formats, ragged_steps};
use super::test_model::{TestModel, heads};
use super::{Load, Trial, tolerance};

fn sparse_graph(attention: Attention, indexer: [usize; 3]) -> Graph {
    let mut model = TestModel::new(WIDTH);
    let x = model.embed_signs();
    let indexer = model.indexer(x, indexer);
    let mixed = model.attend(x, Attention { indexer, ..attention });
    model.add_back(x, mixed, 3.0);
    model.finish(x, F32)
}

pub fn sparse_attention(load: Load) {
    let mut attention = Attention { gated: true, ..heads([12, 1, 256], 64, Halves) };
    attention.rope.axes = (0..32).map(|pair| pair % 3).collect();
    check_formats(load, "sparse attention", &sparse_graph(attention, [4, 128, 18]), |driver| {
        ragged_steps(driver);
        driver.inspect_pages(1);
        // An image that begins within a block, and within an earlier span.
        driver.follows_tokens = false;
        let (tokens, first_block_rope_position) = (driver.tokens(14), Some([90, 3, 40]));
        let rope_positions = (0..14).map(|at| [90, 9 + at / 4, 50 + at % 4]).collect();
        let span = driver.span(1, &tokens);
        driver.run(vec![Span { rope_positions, first_block_rope_position, ..span }]);
        driver.inspect_pages(1);
    });

    // More queries to a KV head than a tile takes. One head scores half of all blocks as zero, and
    // repeated pages tie in every score. So many blocks take a step's rows in two batches.
    let graph = &sparse_graph(heads([34, 2, 64], 32, Adjacent), [1, 32, 45]);
    let (format, tolerance) = (CacheFormat::F16, tolerance::F16);
    Trial { name: "long sparse attention".into(), graph, format, tolerance }.check(
        load,
        |driver| {
            driver.extend(&[(0, 200)]);
            let shape = graph.caches().next().expect("a cache");
            let pages = [(); 3].map(|()| {
                let (page, mut bytes) = (driver.new_page(), noise_page([shape], format));
                let keys = driver.random.normals(Indexer::PAGE_BLOCKS * shape.index_size, 0.0, 1.0);
                Encoding::F16.encode(&keys, &mut bytes[shape.index_bytes(format)]);
                driver.device.write_page(page, &bytes).expect("a page can be written");
                page
            });
            for (slot, repeats) in [(1, 7), (2, 700)] {
                let sequence = driver.sequence(slot);
                sequence.pages = pages.repeat(repeats);
                sequence.tokens = vec![0; sequence.pages.len() * PAGE_TOKENS];
            }
            driver.extend(&[(1, 1)]);
            driver.extend(&[(0, 50), (1, 19), (2, 2)]);
        },
    );
}
