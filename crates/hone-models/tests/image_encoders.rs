//! Encoders' files that are not as they should be.

use std::fs;

use hone_image::Size;
use hone_models::ImageEncoder;
use hone_testkit::image_oracle::{LAYOUTS, picture};
use hone_testkit::mmproj;
use hone_weights::Gguf;

/// The bytes before the first tensor's.
fn header_len(file: &[u8], layout: &str) -> usize {
    let tensors = Gguf::open(&mmproj(layout)).unwrap().tensors;
    file.len() - tensors.iter().map(|it| it.size().next_multiple_of(32)).sum::<usize>()
}

#[test]
fn a_damaged_header_is_refused_or_usable_and_never_panics() {
    let (folder, mut random) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(1));
    let path = folder.path().join("mmproj.gguf");
    for layout in LAYOUTS {
        let whole = fs::read(mmproj(layout)).unwrap();
        let header = &whole[..header_len(&whole, layout)];
        // Sizes and counts, and not the letters of names.
        let numbers = Vec::from_iter(
            (0..header.len() - 1).filter(|&at| header[at] > 0 && header[at + 1] == 0),
        );
        let mut refused = 0;
        for _ in 0..24 {
            let mut damaged = whole.clone();
            damaged[*random.choice(&numbers).unwrap()] =
                *random.choice(&[0, 1, 2, 3, 7, 16]).unwrap();
            fs::write(&path, damaged).unwrap();
            match ImageEncoder::open(&path) {
                Ok(encoder) => drop(encoder.steps(&picture(Size { width: 9, height: 5 }))),
                Err(_) => refused += 1,
            }
        }
        assert!(refused > 6, "{layout}: {refused}");
    }
}

#[test]
fn the_first_smolvlm_files_with_swapped_names_are_the_same_encoder() {
    let folder = tempfile::tempdir().unwrap();
    let (path, whole) = (folder.path().join("mmproj.gguf"), fs::read(mmproj("idefics3")).unwrap());
    let (mut swapped, mut rest) = (Vec::new(), &whole[..]);
    // Each name follows its length. The two trade places, so the header is no longer.
    while let Some((len, after)) = rest.split_first_chunk() {
        let name = after
            .get(..u64::from_le_bytes(*len).min(64) as usize)
            .and_then(|it| str::from_utf8(it).ok());
        let Some(name) = name.filter(|it| it.starts_with("v.blk.")) else {
            swapped.extend(rest.split_off_first());
            continue;
        };
        let (up, down) = ("ffn_up", "ffn_down");
        let new = if name.contains(up) { name.replace(up, down) } else { name.replace(down, up) };
        swapped.extend([&(new.len() as u64).to_le_bytes(), new.as_bytes()].concat());
        rest = &after[name.len()..];
    }
    swapped.extend(rest);
    assert!(swapped != whole);
    fs::write(&path, swapped).unwrap();
    let [old, new] = [path, mmproj("idefics3")].map(|it| ImageEncoder::open(&it).unwrap().graph);
    let values =
        |graph: &hone_graph::Graph| Vec::from_iter(graph.weights().iter().map(|it| it.to_f32()));
    assert!(values(&old) == values(&new));
}
