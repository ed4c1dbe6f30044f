//! Attention over depth, and blending its results.

use hone_graph::CacheFormat;
use hone_weights::TensorType::F32;

use super::attention::WIDTH;
use super::test_model::TestModel;
use super::{Load, Trial, tolerance};

pub fn depths(load: Load) {
    for width in [96, 2080] {
        let mut model = TestModel::new(WIDTH);
        let x = model.embed_signs();
        let mut sources = Vec::from(model.project(x, [width; 2]));
        // The second mix has five sources.
        for count in [3, 4] {
            let queries = model.matrix(F32, &[width, count], 2.0 * (width as f32).sqrt());
            let mixed = model.g.mix_depths(&sources, (queries, count), 1e-6);
            if count == 3 {
                sources.extend(mixed);
                continue;
            }
            let blended = model.g.blend([mixed[0], mixed[1]], [mixed[2], mixed[3]]);
            model.add_back(x, blended, 3.0);
        }
        let (name, graph) = (format!("depths of {width}"), &model.finish(x, F32));
        Trial { name, graph, format: CacheFormat::F16, tolerance: tolerance::COARSE }
            .check(load, |driver| [40, 1].into_iter().for_each(|rows| driver.extend(&[(0, rows)])));
    }
}
