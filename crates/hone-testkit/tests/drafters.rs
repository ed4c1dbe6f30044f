//! What the drafters' oracles catch, and which files are refused.

use std::path::Path;

use hone_graph::reference::Reference;
use hone_graph::{CacheFormat, Device, Graph};
use hone_models::DrafterFile;
use hone_testkit::{drafter, drafter_oracle};
use hone_weights::{Gguf, Value};

fn reference(graph: Graph, format: CacheFormat) -> Box<dyn Device> {
    Box::new(Reference::new(graph, format))
}

enum Edit {
    Key(&'static str, Value),
    Scale(&'static str, f32),
    Remove(&'static str),
}

fn edited(name: &str, edit: &Edit) -> DrafterFile {
    let mut file = Gguf::open(&drafter(name, "f32")).unwrap();
    let place = |name: &str| file.tensors.iter().position(|it| it.name() == name).unwrap();
    match *edit {
        Edit::Key(key, ref value) => file.metadata.insert(key, value.clone()),
        Edit::Scale(name, factor) => {
            let at = place(name);
            file.tensors[at] = file.tensors[at].scaled(&[factor]).unwrap();
        }
        Edit::Remove(name) => drop(file.tensors.remove(place(name))),
    }
    DrafterFile::from_gguf(Path::new("drafter.gguf"), file)
}

#[test]
fn planted_faults_do_not_match() {
    use {Edit::*, Value::*};
    let faults = [
        ("tiny-dflash", Key("dflash.target_layers", Integers(vec![1, 2, 4]))),
        ("tiny-dflash", Key("dflash.attention.sliding_window", Integer(17))),
        ("tiny-dflash", Key("dflash.attention.causal", Integer(1))),
        ("tiny-assistant", Key("gemma4-assistant.attention.sliding_window", Integer(15))),
        ("tiny-assistant", Scale("nextn.post_projection.weight", 1.1)),
        ("tiny-dspark", Scale("markov_w2.weight", 1.1)),
        ("tiny-dspark-causal", Key("dflash.sample_from_anchor", Integer(1))),
        ("tiny-dflash2", Scale("blk.1.ffn_conv_proj.weight", 1.2)),
        ("tiny-dflash2", Scale("selector_hidden.weight", 1.1)),
        ("tiny-dflash2", Key("dflash.selector_top_k", Integer(7))),
    ];
    for (number, (name, edit)) in faults.iter().enumerate() {
        let graph = drafter_oracle::graph_with(name, &edited(name, edit));
        let verdict = drafter_oracle::judge(&reference, graph, name);
        println!("fault {number} in {name}: {verdict:?}");
        assert!(verdict.is_err());
    }
}

#[test]
fn files_that_do_not_fit_are_refused_with_the_cause() {
    use {Edit::*, Value::*};
    let cases = [
        ("tiny-dflash", Key("general.architecture", String("eagle3".into())), "\"eagle3\" is not"),
        (
            "tiny-dflash",
            Key("dflash.embedding_length", Integer(512)),
            "one of width 512, and not 256",
        ),
        ("tiny-dflash", Key("dflash.target_layers", Integers(vec![1, 2, 9])), "reads layer 9"),
        ("tiny-dflash", Key("dflash.target_layers", Integers(vec![1, 2])), "fc.weight part 0"),
        ("tiny-dflash", Key("dflash.block_size", Integer(99)), "dflash.block_size is 99"),
        (
            "tiny-dflash",
            Key("tokenizer.ggml.mask_token_id", Integer(1024)),
            "mask_token_id is 1024",
        ),
        ("tiny-dflash", Remove("fc.weight"), "fc.weight is missing"),
        ("tiny-dflash", Remove("output_norm.weight"), "output_norm.weight is missing"),
        ("tiny-dspark", Remove("markov_w1.weight"), "markov_w2.weight is not part"),
        ("tiny-dflash2", Remove("selector_successor.weight"), "selector_successor.weight must"),
        ("tiny-dflash2", Remove("blk.0.attn_conv_proj.weight"), "attn_conv_proj.weight is missing"),
        ("tiny-assistant", Key("gemma4-assistant.attention.head_count_kv", Integer(1)), "a cache"),
        ("tiny-assistant", Key("gemma4-assistant.attention.sliding_window", Integer(99)), "window"),
    ];
    for (name, edit, cause) in cases {
        let refused = drafter_oracle::target(name).graph_with_drafter(&edited(name, &edit));
        let error = refused.unwrap_err().to_string();
        assert!(error.starts_with("drafter.gguf: ") && error.contains(cause), "{error}");
    }
}

#[test]
fn no_missing_tensor_or_other_model_makes_it_panic() {
    for (name, _) in drafter_oracle::DRAFTERS {
        let (path, target) = (drafter(name, "f32"), drafter_oracle::target(name));
        for at in 0..Gguf::open(&path).unwrap().tensors.len() {
            let mut file = Gguf::open(&path).unwrap();
            let gone = file.tensors.remove(at).name().to_owned();
            let is_optional = ["conf_proj", "sinks", "output_scale", "rope_freqs"];
            let joined = target.graph_with_drafter(&DrafterFile::from_gguf(&path, file));
            assert!(joined.is_err() || is_optional.iter().any(|it| gone.contains(it)), "{gone}");
        }
        for (other, _) in drafter_oracle::DRAFTERS {
            let joined = drafter_oracle::target(other)
                .graph_with_drafter(&DrafterFile::open(&path).unwrap());
            assert!(joined.is_ok() || other != name);
        }
    }
}
