//! MLX and AWQ folders against their published layouts. `packed_folders` in hone-testkit holds them
//! to MLX itself.

use std::fs;

use half::{bf16, f16};
use hone_weights::{FileError, Packing, Tensor, TensorType, safetensors};
use serde_json::{Value, json};

/// A name, a type, a shape and the bytes.
type Stored = (&'static str, &'static str, Vec<usize>, Vec<u8>);

fn open(config: &Value, stored: &[Stored]) -> Result<Vec<Tensor>, FileError> {
    let (mut header, mut data) = (json!({}), Vec::<u8>::new());
    for (name, dtype, shape, bytes) in stored {
        let range = [data.len(), data.len() + bytes.len()];
        header[name] = json!({"dtype": dtype, "shape": shape, "data_offsets": range});
        data.extend(bytes);
    }
    let (folder, header) = (tempfile::tempdir().unwrap(), header.to_string());
    let file = [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &data].concat();
    fs::write(folder.path().join(safetensors::WHOLE_FILE), file).unwrap();
    safetensors::open_packed(folder.path(), Packing::of(config).unwrap().as_ref())
}

fn random_bytes(count: usize) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(count as u64);
    (0..count).map(|_| random.u8(..)).collect()
}

/// Numbers of both signs, from 1 down to about `2^-octaves`, as they are stored and as they read.
fn floats(dtype: &str, count: usize, octaves: f32, seed: u64) -> (Vec<u8>, Vec<f32>) {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut one = || {
        let value = (-octaves * random.f32()).exp2() * if random.bool() { 1.0 } else { -1.0 };
        match dtype {
            "F16" => (f16::from_f32(value).to_le_bytes().to_vec(), f16::from_f32(value).to_f32()),
            "BF16" => {
                (bf16::from_f32(value).to_le_bytes().to_vec(), bf16::from_f32(value).to_f32())
            }
            _ => (value.to_le_bytes().to_vec(), value),
        }
    };
    let (bytes, values): (Vec<_>, _) = (0..count).map(|_| one()).unzip();
    (bytes.concat(), values)
}

/// A stack of 2 × 3 rows of 256, and its weights.
fn mlx(bits: usize, group: usize, dtype: &'static str, octaves: f32) -> (Vec<Stored>, Vec<f32>) {
    let (count, shape) = (6 * 256, vec![2, 3, 256 / group]);
    let [scales, biases] = [1, 2].map(|seed| floats(dtype, count / group, octaves, seed));
    let codes = random_bytes(count * bits / 8);
    let bit = |at: usize| u32::from(codes[at / 8] >> (at % 8) & 1);
    let code = |index: usize| (0..bits).map(|it| bit(index * bits + it) << it).sum::<u32>();
    let weight = |index| code(index) as f32 * scales.1[index / group] + biases.1[index / group];
    let weights = (0..count).map(weight).collect();
    let stored = vec![
        ("m.weight", "U32", vec![2, 3, 8 * bits], codes),
        ("m.scales", dtype, shape.clone(), scales.0),
        ("m.biases", dtype, shape, biases.0),
    ];
    (stored, weights)
}

/// 256 inputs and 24 outputs.
fn awq(group: usize, dtype: &'static str) -> (Vec<Stored>, Vec<f32>) {
    let groups = 256 / group;
    let (codes, zeros) = (random_bytes(256 * 12), random_bytes(groups * 12));
    let (scale_bytes, scales) = floats(dtype, groups * 24, 22.0, 3);
    let nibble = |bytes: &[u8], row: usize, output: usize| {
        let word = u32::from_le_bytes(bytes.as_chunks().0[3 * row + output / 8]);
        // The even outputs come first.
        (word >> (output % 2 * 16 + output % 8 / 2 * 4) & 15) as f32
    };
    let weight = |index: usize| {
        let (output, input) = (index / 256, index % 256);
        let difference = nibble(&codes, input, output) - nibble(&zeros, input / group, output);
        difference * scales[input / group * 24 + output]
    };
    let weights = (0..24 * 256).map(weight).collect();
    let stored = vec![
        ("m.qweight", "I32", vec![256, 3], codes),
        ("m.qzeros", "I32", vec![groups, 3], zeros),
        ("m.scales", dtype, vec![groups, 24], scale_bytes),
    ];
    (stored, weights)
}

fn mlx_config(bits: usize, group: usize) -> Value {
    json!({"quantization": {"bits": bits, "group_size": group}})
}

fn awq_config() -> Value {
    json!({"quantization_config": {"quant_method": "awq", "bits": 4, "version": "gemm"}})
}

#[track_caller]
fn check(config: &Value, (stored, weights): (Vec<Stored>, Vec<f32>)) -> Tensor {
    let [tensor] = <[Tensor; 1]>::try_from(open(config, &stored).unwrap()).unwrap();
    assert_eq!(tensor.name(), "m.weight");
    assert!(tensor.to_f32() == weights, "{config}");
    tensor.evict(0..tensor.rows());
    assert!(tensor.to_f32() == weights, "{config}, after it was evicted");
    tensor
}

#[test]
fn mlx_matrices_keep_every_value() {
    for bits in [2, 3, 4, 5, 6, 8] {
        for (group, dtype) in [(32, "F16"), (64, "BF16"), (128, "BF16")] {
            let tensor = check(&mlx_config(bits, group), mlx(bits, group, dtype, 12.0));
            assert_eq!((tensor.shape(), tensor.factor(0)), (&[256, 3, 2][..], None));
        }
    }
    let mut config = mlx_config(4, 64);
    config["quantization"]["m"] = json!({"bits": 8, "group_size": 32});
    assert_eq!(check(&config, mlx(8, 32, "BF16", 12.0)).kind(), TensorType::Affine8);
}

#[test]
fn awq_matrices_keep_every_value() {
    for (group, dtype) in [(32, "F16"), (128, "F16"), (256, "BF16")] {
        assert_eq!(check(&awq_config(), awq(group, dtype)).shape(), [256, 24]);
    }
}

/// MLX gives a group of tiny weights a scale of 1e-7.
#[test]
fn scales_too_small_for_f16_take_a_factor_that_stacks_and_other_factors_keep() {
    assert!(check(&mlx_config(4, 32), mlx(4, 32, "BF16", 24.0)).factor(0).is_some());
    let matrices = ["BF16", "F16"].map(|dtype| check(&awq_config(), awq(32, dtype)));
    assert!(matrices[0].factor(0).is_some());
    let stack = Tensor::stack("", &matrices).unwrap().scaled(&[2.0]).unwrap();
    assert!(
        stack.to_f32().into_iter().eq(matrices.iter().flat_map(Tensor::to_f32).map(|it| 2.0 * it))
    );
}

#[test]
fn what_cannot_be_held_exactly_is_refused_by_name() {
    let mode = json!({"quantization": {"bits": 4, "group_size": 32, "mode": "mxfp4"}});
    let usual = mlx(4, 32, "F16", 8.0).0;
    for (config, stored, cause) in [
        (mlx_config(4, 32), mlx(4, 32, "F32", 8.0).0, "m.scales, with F32 scales that f16 would"),
        (mlx_config(4, 32), mlx(4, 32, "BF16", 60.0).0, "with BF16 scales that f16 would round"),
        (mlx_config(7, 32), mlx(7, 32, "F16", 8.0).0, "MLX packing in 7 bits"),
        (mode, usual.clone(), "MLX's mxfp4 packing"),
        (mlx_config(4, 64), usual.clone(), "m.weight does not fit its scales"),
        (mlx_config(4, 32), usual[..2].into(), "m.biases is missing"),
        (json!({}), usual, "has type U32"),
    ] {
        let error = open(&config, &stored).unwrap_err().to_string();
        assert!(error.contains(cause), "{error:?} does not name {cause:?}");
    }
}

#[test]
fn wrong_shapes_and_settings_never_panic() {
    let mut random = fastrand::Rng::with_seed(1);
    for round in 0..300 {
        let mut number = |usual| if random.bool() { usual } else { random.usize(..3) * 4 };
        let (config, (mut stored, _)) = match round % 2 {
            0 => (mlx_config(number(4), number(32)), mlx(4, 32, "F16", 8.0)),
            _ => (awq_config(), awq(32, "F16")),
        };
        for (_, _, shape, _) in stored.iter_mut().filter(|_| random.bool()) {
            let len: usize = shape.iter().product();
            let rows = [1, 2, 3, 4, 6, 8, len][(round / 2 + len) % 7];
            *shape = if round % 5 == 0 { vec![len] } else { vec![rows, len / rows] };
        }
        open(&config, &stored).into_iter().flatten().for_each(|it| drop(it.to_f32()));
    }
}
