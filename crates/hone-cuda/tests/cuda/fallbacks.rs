//! Each optional kernel and each variant fails to compile in turn, and the GPU is still used.
//! Wrong results are the self-check's to find, so their tests are with the command line's.

use std::sync::LazyLock;
use std::time::Duration;

use hone_check::{Audit, Finding};
use hone_cuda::{Cuda, Gpu};
use hone_gpu::Backend;
use hone_graph::reference::Reference;
use hone_graph::{CacheFormat, Device, Graph};
use hone_testkit::{Random, logits, relative_error};
use hone_weights::TensorType;

use crate::Prefill;
use crate::model::{VOCABULARY, model};

const FORMAT: CacheFormat = CacheFormat::F16;

fn graph() -> Graph {
    model(TensorType::Q6K, 128)
}

/// A prefill and a decode.
fn play(device: &mut dyn Device) -> Vec<Vec<f32>> {
    logits(device, &Random::new(2).tokens(42, VOCABULARY), 41)
}

/// So small that the test model fills it, and takes every kernel.
fn gpu() -> Gpu {
    Prefill::Halves.gpu(2)
}

/// What the GPU has given up, once it has run the model rightly.
fn given_up_by(gpu: Gpu) -> Vec<String> {
    static EXPECTED: LazyLock<Vec<Vec<f32>>> =
        LazyLock::new(|| play(&mut Reference::new(graph(), FORMAT)));
    let mut cuda = Cuda::load(gpu, graph(), FORMAT).unwrap();
    for (actual, expected) in play(&mut cuda).iter().zip(&*EXPECTED) {
        assert!(relative_error(actual, expected) < 1e-2);
    }
    assert!(cuda.backend.given_up().iter().all(|it| !it.why.is_empty()));
    cuda.backend.given_up().into_iter().map(|it| it.what).collect()
}

fn refusing(file: &str, condition: &str) -> Gpu {
    planted(gpu(), file, condition)
}

fn planted(gpu: Gpu, file: &str, condition: &str) -> Gpu {
    gpu.editing(file, |text| format!("#if {condition}\n#error planted\n#endif\n{text}"))
}

#[test]
#[ignore = "needs an H100"]
fn without_each_kernel_that_rounds_to_bytes() {
    let (graph, format, tokens) =
        (&graph(), CacheFormat::K8V4, &Random::new(2).tokens(52, VOCABULARY));
    let names = ["hopper_gemm", "integer_gemm", "hopper_attention"];
    for refused in (0..=names.len()).map(|count| &names[..count]) {
        let refuse = |gpu, name| planted(gpu, &format!("{name}.cu"), "1");
        let gpu = refused.iter().fold(Prefill::OwnCard.gpu(2), refuse);
        let mut cuda = crate::load_on(gpu, graph.clone(), format);
        // Op by op, since this model magnifies each rounding several times.
        let audit = Audit { graph, format, tokens, threads: 1, time: Duration::from_secs(600) };
        let finding = audit.run(&mut [&mut cuda]).unwrap();
        assert!(matches!(finding, Finding::Sound(_)), "{finding:?}");
        let given_up = Vec::from_iter(cuda.backend.given_up().into_iter().map(|it| it.what));
        assert_eq!(given_up, Vec::from_iter(refused.iter().map(|it| format!("the kernel {it}"))));
    }
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn without_each_optional_kernel() {
    assert!(given_up_by(gpu()).is_empty());
    for name in ["gemm", "small_gemm", "delta_chunks"] {
        let given_up = given_up_by(refusing(&format!("{name}.cu"), "1"));
        assert_eq!(given_up, [format!("the kernel {name}")]);
    }
}

/// The conditions hold for the defaults.
#[test]
#[ignore = "needs an NVIDIA GPU"]
fn without_the_default_variant_of_each_kernel_that_has_others() {
    for (name, condition) in [
        ("gemv", "TILES == 1"),
        ("gemm", "STAGES == 3"),
        ("small_gemm", "WARPS > 2"),
        ("attention", "!HELD"),
    ] {
        let given_up = given_up_by(refusing(&format!("{name}.cu"), condition));
        assert_eq!(given_up, [format!("a variant of the kernel {name}")]);
    }
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_plain_card_needs_no_optional_kernel() {
    let files = ["gemm.cu", "small_gemm.cu", "delta_chunks.cu"];
    let gpu = files.iter().fold(gpu(), |gpu, file| gpu.editing(file, |_| "#error".into()));
    assert!(given_up_by(gpu.plain()).is_empty());
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_kernel_without_a_substitute_gives_the_compilers_complaint() {
    let mut cuda = Cuda::load(refusing("attention_heads.cu", "1"), graph(), FORMAT).unwrap();
    let step = cuda.random_step(hone_graph::Workload { sequences: 1, rows_each: 1, depth: 0 });
    let error = cuda.run(step).unwrap_err().to_string();
    assert!(error.contains("attention_heads.cu") && error.contains("planted"), "{error}");
}

/// `HONE_EMULATOR_REFUSES` is for a whole process, so each is tried in another.
#[test]
#[ignore = "needs the emulator"]
fn without_graphs_or_overlapping_launches() {
    const VARIABLE: &str = "HONE_EMULATOR_REFUSES";
    if let Ok(refused) = std::env::var(VARIABLE) {
        return assert_eq!(given_up_by(gpu()), [refused]);
    }
    for refused in ["CUDA graphs", "overlapping launches"] {
        let mut test = std::process::Command::new(std::env::current_exe().unwrap());
        test.args(["--ignored", "without_graphs_or_overlapping_launches"]).env(VARIABLE, refused);
        let said = String::from_utf8(test.output().unwrap().stdout).unwrap();
        assert!(said.contains(" 1 passed"), "{refused}: {said}");
    }
}
