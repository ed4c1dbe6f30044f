//! Folders in small floats, as gpt-oss, Devstral and Inkling are published, against their values.

use std::fs;

use hone_graph::reference::Reference;
use hone_graph::{CacheFormat, Graph};
use hone_models::{Checkpoint, ModelError};
use hone_testkit::{Random, folder, logits, relative_error};
use hone_weights::{Tensor, read_json, safetensors};
use serde_json::{Value, json};

/// A name, a type, a shape in the file's order, and the bytes.
type Stored = (String, &'static str, Vec<usize>, Vec<u8>);

fn floats(name: &str, shape: Vec<usize>, values: &[f32]) -> Stored {
    (name.into(), "F32", shape, values.iter().flat_map(|it| it.to_le_bytes()).collect())
}

/// The layout's model, with the tensors that `replace` gives in place of some.
fn open(
    layout: &str,
    packing: Value,
    mut replace: impl FnMut(&str, Vec<usize>) -> Option<Vec<Stored>>,
) -> Result<Graph, ModelError> {
    let (source, target) = (folder(layout), tempfile::tempdir().unwrap());
    let (mut header, mut data) = (json!({}), Vec::new());
    let stored = |it: Tensor| {
        let shape = Vec::from_iter(it.shape().iter().rev().copied());
        replace(it.name(), shape.clone()).unwrap_or(vec![floats(it.name(), shape, &it.to_f32())])
    };
    for (name, dtype, shape, bytes) in
        safetensors::open_folder(&source).unwrap().into_iter().flat_map(stored)
    {
        let range = [data.len(), data.len() + bytes.len()];
        header[name] = json!({"dtype": dtype, "shape": shape, "data_offsets": range});
        data.extend(bytes);
    }
    let (header, mut config) =
        (header.to_string(), read_json(&source.join("config.json")).unwrap());
    config["quantization_config"] = packing;
    let file = [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &data].concat();
    fs::write(target.path().join("model.safetensors"), file).unwrap();
    fs::write(target.path().join("config.json"), config.to_string()).unwrap();
    Checkpoint::open(target.path())?.graph()
}

fn e2m1(codes: &[u8], at: usize) -> f32 {
    let code = usize::from(codes[at / 2] >> (at % 2 * 4) & 15);
    [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0][code % 8] * if code < 8 { 1.0 } else { -1.0 }
}

fn e4m3(byte: u8) -> f32 {
    let (exponent, fraction) = (i32::from(byte >> 3 & 15), f32::from(byte & 7) / 8.0);
    let size = (f32::from(exponent > 0) + fraction) * 2f32.powi(exponent.max(1) - 7);
    if byte < 128 { size } else { -size }
}

fn assert_alike(graphs: [Result<Graph, ModelError>; 2]) {
    let tokens = Random::new(1).tokens(8, 1024);
    let run = |graph| logits(&mut Reference::new(graph, CacheFormat::F16), &tokens, 8).concat();
    let [packed, plain] = graphs.map(|graph| run(graph.unwrap()));
    assert!(relative_error(&packed, &plain) < 1e-6);
}

#[test]
fn mxfp4_experts_have_their_values() {
    assert_alike([true, false].map(|is_packed| {
        let mut random = Random::new(2).0;
        let packing = if is_packed { json!({"quant_method": "mxfp4"}) } else { Value::Null };
        open("gpt-oss", packing, |name, shape| {
            let [count, inputs, outputs] = shape[..].try_into().ok()?;
            let (len, blocks) = (count * inputs * outputs, inputs / 32);
            let codes = Vec::from_iter((0..len / 2).map(|_| random.u8(..)));
            let scales = Vec::from_iter((0..len / 32).map(|_| random.u8(120..124)));
            let value = |place: usize| {
                let (expert, input) = (place / (inputs * outputs), place / outputs % inputs);
                let at = (expert * outputs + place % outputs) * inputs + input;
                e2m1(&codes, at) * 2f32.powi(i32::from(scales[at / 32]) - 127)
            };
            let plain = floats(name, shape, &Vec::from_iter((0..len).map(value)));
            let packed = vec![
                (format!("{name}_blocks"), "U8", vec![count, outputs, blocks, 16], codes),
                (format!("{name}_scales"), "U8", vec![count, outputs, blocks], scales),
            ];
            Some(if is_packed { packed } else { vec![plain] })
        })
    }));
}

#[test]
fn fp8_matrices_have_their_values() {
    const FACTOR: f32 = 1.0 / 1024.0;
    let value = |byte: &u8| FACTOR * e4m3(*byte);
    let with = |packing: Value| {
        let (mut random, is_packed) = (Random::new(3).0, !packing.is_null());
        open("mistral3", packing, |name, shape| {
            let stem = name.strip_suffix(".weight").filter(|it| it.ends_with("_proj"))?;
            let byte = |_| random.u8(..127) | random.u8(..2) << 7;
            let bytes = Vec::from_iter((0..shape.iter().product::<usize>()).map(byte));
            let plain = floats(name, shape.clone(), &Vec::from_iter(bytes.iter().map(value)));
            let packed = vec![
                (name.into(), "F8_E4M3", shape, bytes),
                floats(&format!("{stem}.weight_scale_inv"), vec![], &[FACTOR]),
                floats(&format!("{stem}.activation_scale"), vec![], &[3.0]),
            ];
            Some(if is_packed { packed } else { vec![plain] })
        })
    };
    assert_alike(
        [json!({"quant_method": "fp8", "weight_block_size": null}), Value::Null].map(with),
    );
    let error = with(json!({"quant_method": "fp8", "weight_block_size": [128, 128]})).unwrap_err();
    assert!(error.to_string().contains("FP8"), "{error}");
}

/// The first layers' are in NVFP4, and the others' in MXFP8.
#[test]
fn inklings_experts_have_their_values() {
    assert_alike([true, false].map(|is_packed| {
        let mut random = Random::new(4).0;
        open("inkling", json!({"quant_method": "modelopt"}), |name, shape| {
            let [count, rows, columns] =
                shape[..].try_into().ok().filter(|_| name.contains("experts"))?;
            let (len, named) = (count * rows * columns, |end| format!("{name}{end}"));
            let (values, packed): (Vec<f32>, _) = if name < "model.llm.layers.3" {
                let codes = Vec::from_iter((0..len / 2).map(|_| random.u8(..)));
                let scales = Vec::from_iter((0..len / 16).map(|_| random.u8(..64)));
                let largest = Vec::from_iter((0..count).map(|_| random.f32() + 0.5));
                let factor = |at: usize| largest[at / (rows * columns)] / 24.0;
                let value = |at: usize| e2m1(&codes, at) * e4m3(scales[at / 16]) * factor(at);
                (
                    (0..len).map(value).collect(),
                    vec![
                        (name.into(), "U8", vec![count, rows, columns / 2], codes),
                        (named("_scale"), "F8_E4M3", vec![count, rows, columns / 16], scales),
                        floats(&named("_amax"), vec![count], &largest),
                        floats(&named("_outer_scale_denominator"), vec![1], &[24.0]),
                    ],
                )
            } else {
                let codes =
                    Vec::from_iter((0..len).map(|_| random.u8(..127) | random.u8(..2) << 7));
                let scales = Vec::from_iter((0..len / 32).map(|_| random.u8(114..118)));
                let value =
                    |at: usize| e4m3(codes[at]) * 2f32.powi(i32::from(scales[at / 32]) - 127);
                (
                    (0..len).map(value).collect(),
                    vec![
                        (name.into(), "F8_E4M3", shape.clone(), codes),
                        (named("_scale"), "U8", vec![count, rows, columns / 32], scales),
                    ],
                )
            };
            Some(if is_packed { packed } else { vec![floats(name, shape, &values)] })
        })
    }));
}
