//! The picks for typical machines, each with its reason.

use std::collections::HashMap;

use hone_catalog::{catalog, look_up};
use hone_placement::{Footprint, Hardware, Limits};
use hone_recommend::{
    Measurements, Preference, QuantChoice, Recommendations, Recommender, Requirements,
};
use serde_json::{Value, json};

fn device(backend: &str, gibibytes: u64, gigabytes: f64, teraoperations: f64) -> Value {
    json!({"backend": backend, "name": format!("{gibibytes} GiB"), "memory_bytes": gibibytes << 30,
        "bytes_per_second": gigabytes * 1e9, "operations_per_second": teraoperations * 1e12})
}

fn unified(mut device: Value) -> Value {
    device["unified"] = true.into();
    device
}

fn machine(processor: Value, gpus: &[Value]) -> Hardware {
    let mut hardware: Hardware =
        serde_json::from_value(json!({"processor": processor, "gpus": gpus})).unwrap();
    hardware.gpus.iter_mut().enumerate().for_each(|(number, gpu)| gpu.number = number);
    hardware
}

fn rank(hardware: &Hardware, preference: Preference) -> Recommendations {
    let (requirements, measurements) =
        (Requirements { preference, ..Requirements::default() }, Measurements::default());
    let devices = hardware.select_devices(&Limits::default()).unwrap();
    Recommender { hardware: hardware.clone(), devices, requirements, measurements }
        .recommend(&HashMap::new())
}

/// `picks` are the balanced one and the one for intelligence.
#[track_caller]
fn check(hardware: &Hardware, picks: [(&str, &str); 2]) {
    let found = [Preference::BALANCED, Preference::INTELLIGENCE].map(|preference| {
        let top = rank(hardware, preference).models.remove(0);
        (top.id, top.best.assessment.placement.devices())
    });
    assert_eq!(found, picks.map(|(id, devices)| (id, devices.to_owned())));
    check_every_preference(hardware);
}

/// No pick is beaten on both counts, and a wish for intelligence never brings a faster one.
#[track_caller]
fn check_every_preference(hardware: &Hardware) {
    let speed = |it: &QuantChoice| it.assessment.decode_deep_tok_s.value;
    let mut previous = f64::INFINITY;
    for tenths in 0..=10 {
        let Recommendations { pick, models } =
            rank(hardware, Preference::new(f64::from(tenths) / 10.0).unwrap());
        let (pick, top) = (pick.unwrap(), &models[0]);
        assert!(pick.name == top.best.name && top.best.assessment.fits);
        let quality = top.intelligence.unwrap() * top.best.accuracy;
        for (model, other) in
            models.iter().flat_map(|it| it.quantisations.iter().map(move |other| (it, other)))
        {
            let is_better = model.intelligence.is_some_and(|it| it * other.accuracy > quality);
            let beats =
                other.assessment.is_eligible() && is_better && speed(other) > speed(&top.best);
            assert!(!beats, "{} beats {}", other.name, pick.name);
        }
        assert!(speed(&top.best) <= previous, "{}", pick.name);
        previous = speed(&top.best);
    }
}

/// Gemma 4 12B needs over 8 GB. Qwen3.5 4B is the best of the rest, and with only eight layers of
/// attention it is no slower at depth than the 2B models that score nearly as well.
#[test]
fn a_laptop_with_8_gb() {
    check(&machine(device("cpu", 8, 30.0, 0.6), &[]), [("qwen3.5-4b", "cpu"); 2]);
}

#[test]
fn a_model_that_needs_the_disk_is_named_but_not_picked() {
    let found = rank(&machine(device("cpu", 8, 30.0, 0.6), &[]), Preference::INTELLIGENCE);
    let large = &found.models.iter().find(|it| it.id == "qwen3.6-35b-a3b").unwrap().best;
    assert!(large.assessment.fits && large.assessment.placement.is_paged());
    let roomy = rank(&machine(device("cpu", 64, 30.0, 0.6), &[]), Preference::INTELLIGENCE);
    let mut resident = roomy.models.iter().flat_map(|it| &it.quantisations);
    let resident = resident.find(|it| it.name == large.name).unwrap();
    let speed = |it: &QuantChoice| it.assessment.decode_short_tok_s.value;
    assert!((1.5..10.0).contains(&(speed(resident) / speed(large))), "{}", speed(large));
    assert!(found.pick.unwrap().reason.contains(&format!("from an SSD, {}", large.name)));
}

/// The dense 27B fits and is the best by far, but writes under three tokens a second. The 35B reads
/// a tenth of its weights for a token, and scores highest among those that do so.
#[test]
fn a_desktop_with_32_gb_and_no_gpu() {
    let picks = [("qwen3.6-35b-a3b", "cpu"), ("qwen3.8-27b", "cpu")];
    check(&machine(device("cpu", 32, 60.0, 2.0), &[]), picks);
}

/// At four bits, the dense 27B leaves half of its FFNs to the CPU and writes seven tokens a second.
/// At three it nearly fits and writes over twenty, for a twentieth of its accuracy. The 35B is twice
/// as fast, but scores little more than half.
#[test]
fn a_card_with_16_gb() {
    let hardware = machine(device("cpu", 32, 45.0, 1.2), &[device("cuda", 16, 450.0, 50.0)]);
    check(&hardware, [("qwen3.8-27b", "cuda+cpu"); 2]);
    let picks = [Preference::BALANCED, Preference::INTELLIGENCE]
        .map(|preference| rank(&hardware, preference).pick.unwrap().name);
    assert_eq!(picks, ["qwen3.8-27b-q3", "qwen3.8-27b"]);
}

/// On its CPU, everything fits, and the dense 27B writes about five tokens a second, which is
/// too slow for an agent. With its GPU it would write twelve, and be both picks.
#[test]
fn a_mac_with_48_gb() {
    let picks = [("qwen3.6-35b-a3b", "cpu"), ("qwen3.8-27b", "cpu")];
    check(&machine(device("cpu", 48, 140.0, 3.0), &[]), picks);
}

/// The two discrete GPUs hold the best model without the CPU, and run it at over 20 tokens a
/// second. The integrated GPU's larger memory plays no part.
#[test]
fn two_unequal_cards_and_an_integrated_gpu() {
    let cards = [device("cuda", 20, 900.0, 70.0), device("cuda", 8, 450.0, 40.0)];
    let gpus = [&cards[..], &[unified(device("cuda", 32, 90.0, 10.0))]].concat();
    check(&machine(device("cpu", 64, 80.0, 3.0), &gpus), [("qwen3.8-27b", "cuda+cuda:1"); 2]);
}

/// Qwen3.5 4B and its context need over 4 GB. MiniCPM5 2B scores half as much again as anything
/// else that fits.
#[test]
fn a_container_with_4_gb() {
    check(&machine(device("cpu", 4, 60.0, 2.5), &[]), [("minicpm5-2b", "cpu"); 2]);
}

#[test]
fn unified_memory_counts_once() {
    let hardware =
        machine(device("cpu", 16, 100.0, 2.0), &[unified(device("cuda", 16, 250.0, 30.0))]);
    assert_eq!(hardware.capacity(&hardware.gpus[0]), hardware.capacity(&hardware.processor));
    check_every_preference(&hardware);
}

#[test]
fn the_catalogue_is_whole() {
    assert!(catalog().len() >= 20);
    for entry in catalog() {
        assert!(!entry.licence.is_empty() && !entry.scores.is_empty(), "{}", entry.id);
        assert!(entry.revision.as_ref().is_none_or(|it| it.len() == 40), "{}", entry.id);
        for quant in &entry.quants {
            let footprint = Footprint::in_catalog(quant);
            assert!((1e9..130e9).contains(&(footprint.shape.parameters as f64)), "{}", quant.name);
            // A shape that was copied wrongly would not give the published size.
            let share = quant.bytes.map_or(1.0, |it| footprint.file_bytes() as f64 / it as f64);
            assert!((0.92..1.03).contains(&share), "{}: {share}", quant.name);
        }
    }
}

#[test]
fn a_size_is_that_of_the_pinned_revision() {
    // The file had 17,923,394,624 bytes before its publisher replaced it.
    assert_eq!(look_up("qwen3.8-27b").unwrap().1.bytes, Some(17_559_178_144));
    for entry in catalog().iter().filter(|entry| entry.revision.is_none()) {
        assert!(entry.quants.iter().all(|quant| quant.bytes.is_none()), "{}", entry.id);
    }
}
