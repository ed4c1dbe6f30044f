//! Images through the reference, against transformers.

use std::path::Path;

use hone_graph::reference::Reference;
use hone_graph::{CacheFormat, Device, Graph};
use hone_testkit::image_oracle::{self, Fault, ImageOracle, LAYOUTS, NO_FAULT};
use hone_testkit::{mmproj, oracle};

fn reference(graph: Graph, format: CacheFormat) -> Box<dyn Device> {
    Box::new(Reference::new(graph, format))
}

#[test]
fn the_reference_sees_as_transformers_does() {
    image_oracle::check(&reference);
}

#[test]
#[ignore = "needs the files of tools.oracles.record_images --llama-cpp"]
fn converted_image_folders() {
    let converted = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../target/converted");
    oracle::report(LAYOUTS.map(|name| {
        let (oracle, model) =
            (ImageOracle::read(name), converted.join(format!("images-{name}.gguf")));
        let media = oracle.encode(&reference, &mmproj(name), NO_FAULT);
        oracle.judge(&reference, &model, media, NO_FAULT)
    }));
}

#[test]
fn planted_faults_in_an_encoders_positions_do_not_match() {
    let transposed: Fault = |span| span.rope_positions.iter_mut().for_each(|it| it.swap(0, 1));
    let faults: [(&str, Fault); 4] = [
        ("idefics3", |span| span.rope_positions.swap(0, 1)),
        ("qwen35", transposed),
        ("gemma4", transposed),
        ("gemma4-unified", |span| span.rope_positions.iter_mut().for_each(|it| it[1] += 1)),
    ];
    for (name, fault) in faults {
        let (oracle, folder) = (ImageOracle::read(name), image_oracle::folder(name));
        let media = oracle.encode(&reference, &folder, fault);
        let verdict = oracle.judge(&reference, &folder, media, NO_FAULT);
        println!("{name}: {verdict:?}");
        assert!(verdict.is_err());
    }
}

#[test]
fn planted_faults_in_a_models_positions_and_masks_do_not_match() {
    let of_qwen: [(&str, Fault); 3] = [
        ("positions as in the cache", |span| span.rope_positions.clear()),
        ("rows for columns", |span| span.rope_positions.iter_mut().for_each(|it| it.swap(1, 2))),
        ("a reply off by one", |span| {
            if let [only] = &mut span.rope_positions[..] {
                *only = only.map(|it| it + 1);
            }
        }),
    ];
    let of_gemma: [(&str, Fault); 3] = [
        ("a causal image", |span| span.bidirectional.clear()),
        ("a range that ends early", |span| {
            span.bidirectional.iter_mut().for_each(|it| it.end -= 1)
        }),
        ("a range that starts late", |span| {
            span.bidirectional.iter_mut().for_each(|it| it.start += 1)
        }),
    ];
    for (name, faults) in [("qwen35", of_qwen), ("gemma4-unified", of_gemma)] {
        let (oracle, folder) = (ImageOracle::read(name), image_oracle::folder(name));
        let media = oracle.encode(&reference, &folder, NO_FAULT);
        oracle::report([oracle.judge(&reference, &folder, media.clone(), NO_FAULT)]);
        for (what, fault) in faults {
            let verdict = oracle.judge(&reference, &folder, media.clone(), fault);
            println!("{name} with {what}: {verdict:?}");
            assert!(verdict.is_err());
        }
    }
}
