//! Compiles the kernels for several generations of GPUs. That needs NVRTC, but no GPU.

use std::collections::BTreeSet;

use hone_cuda::{Candidates, Compiler, missing_kernel, variants};
use hone_graph::{CacheFormat, Graph};
use hone_weights::TensorType;

use crate::model::{model, model_with_options, other_model};

/// RTX 30, H100 and RTX 50.
const ARCHITECTURES: [u32; 3] = [86, 90, 120];

fn compile(models: &[(Graph, CacheFormat, Candidates)]) {
    for architecture in ARCHITECTURES {
        let compiler = Compiler::open(&crate::home(), architecture, u32::MAX).expect("NVRTC");
        let needed = models.iter().cloned();
        let needed =
            needed.flat_map(|(graph, format, all)| variants(graph, format, architecture, all));
        let needed = Vec::from_iter(needed.collect::<BTreeSet<_>>());
        for cubin in compiler.cubins(&needed) {
            let cubin = cubin.unwrap_or_else(|error| panic!("sm_{architecture}: {error}"));
            assert!(cubin.starts_with(b"\x7fELF"));
        }
        println!("sm_{architecture}: {} variants", needed.len());
    }
}

/// Every kernel, for the commonest tensor type and cache format.
#[test]
#[ignore = "needs NVRTC"]
fn defaults() {
    let graphs = [model(TensorType::Q4K, 256), other_model(TensorType::Q4K)];
    compile(&graphs.map(|graph| (graph, CacheFormat::K8V4, Candidates::Defaults)));
}

#[test]
#[ignore = "needs NVRTC"]
fn options_that_no_family_uses() {
    compile(&[(model_with_options(128), CacheFormat::K8V4, Candidates::Defaults)]);
}

#[test]
fn wide_keys_with_narrow_values_are_refused_by_name() {
    assert_eq!(missing_kernel(&model_with_options(256)), None);
    let refusal = missing_kernel(&model_with_options(512)).expect("a refusal");
    assert!(refusal.contains("keys and values of different widths"), "{refusal}");
}

/// Every setting for the commonest, and the defaults for every other type, head size and cache format.
#[test]
#[ignore = "needs NVRTC, and an hour of processor time"]
fn every_candidate() {
    let mut models = vec![(other_model(TensorType::Q4K), CacheFormat::F16, Candidates::All)];
    for kind in TensorType::ALL {
        models.push((model(kind, 128), CacheFormat::K8V4, Candidates::Defaults));
    }
    for head_size in [64, 128, 256, 512] {
        let graph = model(TensorType::Q4K, head_size);
        models.extend(CacheFormat::ALL.map(|format| (graph.clone(), format, Candidates::Defaults)));
        models.push((graph, CacheFormat::K8V4, Candidates::All));
    }
    compile(&models);
}
