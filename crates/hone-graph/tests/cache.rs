//! The cache's codecs and its rotation.

use hone_graph::cache::{Encoding, hadamard};
use hone_graph::{CacheFormat, CacheShape};

fn record(encoding: Encoding, head: &[f32]) -> Vec<u8> {
    let mut record = vec![0; encoding.record_bytes(head.len())];
    encoding.encode(head, &mut record);
    record
}

fn round_trip(encoding: Encoding, head: &[f32]) -> Vec<f32> {
    let mut decoded = vec![0.0; head.len()];
    encoding.decode(&record(encoding, head), &mut decoded);
    decoded
}

#[test]
fn records_have_the_portable_layout() {
    assert_eq!(record(Encoding::F16, &[1.0, -1e9]), [0x00, 0x3c, 0xff, 0xfb]);
    let two = 2f32.to_le_bytes();
    assert_eq!(record(Encoding::Int8, &[254.0, -2.2]), [&[127, 0xff], &two[..]].concat());
    let four_bits = record(Encoding::Int4, &[-16.0, 1.0, 15.0, -1.0]);
    assert_eq!(
        four_bits,
        [&[0x80, 0x7f], &(2.0 * (120.75f32 / 116.75)).to_le_bytes()[..]].concat()
    );
    assert_eq!(
        CacheFormat::ALL.map(|format| format.token_bytes(CacheShape {
            index_size: 0,
            heads: 1,
            head_size: 128,
            value_size: 128
        })),
        [200, 264, 512]
    );
}

#[test]
fn values_come_back_within_about_half_a_step() {
    for size in [0.0, 1e-3, 1.0, 6e4] {
        let head: Vec<f32> = (0..128).map(|index| size * (index as f32 * 1.7).cos()).collect();
        for (encoding, steps) in
            [(Encoding::F16, 1024.0), (Encoding::Int8, 127.0), (Encoding::Int4, 6.0)]
        {
            for (decoded, value) in round_trip(encoding, &head).into_iter().zip(&head) {
                assert!((decoded - value).abs() <= 0.501 * size / steps + 1e-30, "{encoding:?}");
            }
        }
    }
}

#[test]
fn a_rotated_outlier_keeps_its_size_in_four_bits() {
    let head = [3.0, -3.0].repeat(32);
    let errors =
        round_trip(Encoding::Int4, &head).into_iter().zip(head).map(|(a, b)| (a - b).abs());
    assert!(errors.fold(0.0, f32::max) < 1e-5);
}

#[test]
fn the_rotation_is_its_own_inverse_and_spreads_an_outlier() {
    let mut head = [0.0; 64];
    head[5] = 8.0;
    hadamard(&mut head);
    let sign = |index: usize| if (index & 5).count_ones() == 1 { -1.0 } else { 1.0 };
    assert_eq!(head, std::array::from_fn(sign));
    hadamard(&mut head);
    assert_eq!(head, std::array::from_fn(|index| if index == 5 { 8.0 } else { 0.0 }));
}

#[test]
fn formats_are_named_in_any_case() {
    for format in CacheFormat::ALL {
        assert_eq!(format.to_string().to_uppercase().parse(), Ok(format));
    }
    assert!("q8".parse::<CacheFormat>().unwrap_err().contains("k8v4"));
}
