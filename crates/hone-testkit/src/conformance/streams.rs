//! A residual of several streams, and the n-grams that are added to it.

use hone_graph::{CacheFormat, EMBEDDED_TOKEN, Experts, Router, Shares, Span};
use hone_weights::TensorType::{F16, F32};

use super::attention::{WIDTH, ragged_steps};
use super::test_model::TestModel;
use super::{Load, Trial, tolerance};

pub fn streams(load: Load) {
    for (count, width) in [(4, 96), (3, 2080)] {
        let mut model = TestModel::new(WIDTH);
        let x = model.embed_signs();
        let all = count * width;
        let [first, second, wide, gates, logits] =
            model.project(x, [width, width, all, all, count]);
        let (streams, norms) = ((model.g.zeros(all), count), [(); 2].map(|()| model.norm(all)));
        let g = &mut model.g;
        g.add_to_streams(streams, first, Some(Shares { logits, most: 2.0 }));
        let normed = g.add_to_streams_and_normalise(streams, wide, None, norms[0]);
        let shares = Shares { logits: g.compare_streams([normed, gates], count), most: 1.0 };
        let normed = g.add_to_streams_and_normalise(streams, second, Some(shares), norms[1]);
        let mixed = g.mix_streams((normed, count), gates);
        model.add_back(x, mixed, 6.0);
        let (name, graph) = (format!("{count} streams of {width}"), &model.finish(x, F32));
        Trial { name, graph, format: CacheFormat::F16, tolerance: tolerance::COARSE }
            .check(load, |driver| [40, 1].into_iter().for_each(|rows| driver.extend(&[(0, rows)])));
    }

    // Such a model's experts have no norm. All are used, so that no choice can change.
    let mut model = TestModel::new(WIDTH);
    let (x, router) = (model.embed(2.0), model.matrix(F32, &[WIDTH, 2], 0.5));
    let [routed, shared] = [&[2][..], &[]].map(|stack| model.ffn([F16; 3], 32, stack));
    let (sum, routes) = (model.g.zeros(WIDTH), model.g.route(x, None, Router::softmax(router, 2)));
    model.g.add_experts(sum, x, None, Experts { routes, routed, shared: Some(shared) });
    model.add_back(x, sum, 0.3);
    let (name, graph) = ("experts without a norm".into(), &model.finish(x, F32));
    Trial { name, graph, format: CacheFormat::F16, tolerance: tolerance::COARSE }
        .check(load, |driver| [40, 1].into_iter().for_each(|rows| driver.extend(&[(0, rows)])));
}

pub fn ngrams(load: Load) {
    let mut model = TestModel::new(WIDTH);
    let (x, ngrams) = (model.embed(1.0), model.embed_ngrams());
    model.add_back(x, ngrams, 1.0);
    let (name, graph) = ("n-grams".into(), &model.finish(x, F32));
    Trial { name, graph, format: CacheFormat::F16, tolerance: tolerance::F16 }.check(
        load,
        |driver| {
            ragged_steps(driver);
            let embeddings = driver.random.normals(WIDTH, 0.0, 1.0);
            let span = Span { embeddings, ..driver.span(1, &[3, EMBEDDED_TOKEN, 9]) };
            driver.run(vec![span]);
        },
    );
}
