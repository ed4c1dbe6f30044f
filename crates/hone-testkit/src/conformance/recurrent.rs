//! The recurrent layers.

use hone_graph::{CacheFormat, Value};
use hone_weights::TensorType::F32;

use super::attention::{WIDTH, ragged_steps, with_snapshots};
use super::test_model::TestModel;
use super::{Load, Trial, tolerance};

pub fn delta_net(load: Load) {
    // Key heads, value heads and head size. The last one forgets everything in some rows.
    for (shape, gain) in
        [([1, 1, 64], 1.0), ([2, 4, 128], 1.0), ([2, 6, 64], 1.0), ([1, 2, 64], 40.0)]
    {
        check_recurrent(load, format!("DeltaNet {shape:?}"), |model, x| {
            model.delta_net(x, shape, gain)
        });
    }
}

pub fn mamba(load: Load) {
    // Heads, groups, head size and state size.
    for shape in [[1, 1, 32, 16], [4, 2, 64, 128], [6, 3, 80, 32]] {
        check_recurrent(load, format!("Mamba {shape:?}"), |model, x| model.mamba(x, shape));
    }
}

pub fn short_convolutions(load: Load) {
    for (width, taps) in [(32, 2), (96, 3), (1024, 7)] {
        check_recurrent(load, format!("{taps} taps"), |model, x| model.short_conv(x, width, taps));
    }
    check_recurrent(load, "ten plain taps".into(), |model, x| model.plain_conv(x, 10));
    check_recurrent(load, "varying taps".into(), |model, x| model.varying_conv(x, [288, 6, 4]));
}

fn check_recurrent(load: Load, name: String, layer: impl Fn(&mut TestModel, Value) -> Value) {
    let mut model = TestModel::new(WIDTH);
    let x = model.embed_signs();
    let mixed = layer(&mut model, x);
    model.add_back(x, mixed, 2.0);
    let graph = &model.finish(x, F32);
    Trial { name, graph, format: CacheFormat::F16, tolerance: tolerance::COARSE }.check(
        load,
        |driver| {
            ragged_steps(driver);
            with_snapshots(driver);
        },
    );
}
