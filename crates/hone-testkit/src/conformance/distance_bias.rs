//! Attention with a bias by distance, sinks for each row, and heads of bounded length.

use hone_graph::Pairing::Halves;
use hone_graph::{Attention, CacheFormat, Clip};
use hone_weights::TensorType::F32;

use super::attention::{WIDTH, check_formats, ragged_steps, random_page, share_prefixes};
use super::test_model::{TestModel, heads};
use super::{Load, Trial, tolerance};

/// The bias ends within a page, and with the window.
pub fn distance_bias(load: Load) {
    for (window, len) in [(None, 80), (Some(32), 32)] {
        let mut model = TestModel::new(WIDTH);
        let (x, profiles) = (model.embed_signs(), model.matrix(F32, &[len, 16], 4.0));
        let [relative, sinks] = model.project(x, [3 * 16, 3]);
        let (row_sinks, distance_bias) =
            (Some(sinks), Some(model.g.mix_profiles(relative, profiles)));
        let plain = heads([3, 1, 64], 0, Halves);
        let mixed = model.attend(x, Attention { window, row_sinks, distance_bias, ..plain });
        model.add_back(x, mixed, 3.0);
        check_formats(load, &format!("a bias in {window:?}"), &model.finish(x, F32), |driver| {
            ragged_steps(driver);
            if window.is_none() {
                driver.extend(&[(1, 90)]);
                let pages = vec![random_page(driver, 64); 40];
                share_prefixes(driver, &pages);
            }
        });
    }
}

/// About half of the heads are too long.
pub fn clipped_heads(load: Load) {
    let mut model = TestModel::new(WIDTH);
    let x = model.embed_signs();
    let [short, long] = model.project(x, [18 * 16, 5 * 128]);
    let scales = Some(model.matrix(F32, &[16, 18], 4.0));
    let growing = Clip { size: 16, scales, limit: 3.5, growth_rate: 0.4, growth_from: 20 };
    let plain = Clip { size: 128, scales: None, limit: 11.0, growth_rate: 0.0, ..growing };
    let clipped = [model.g.clip_heads(short, growing), model.g.clip_heads(long, plain)];
    clipped.into_iter().for_each(|heads| model.add_back(x, heads, 2.0));
    let (name, graph) = ("clipped heads".into(), &model.finish(x, F32));
    Trial { name, graph, format: CacheFormat::F16, tolerance: tolerance::COARSE }
        .check(load, ragged_steps);
}
