//! Every family against outside logits, in shares that compile their kernels in parallel.

use hone_testkit::oracle::{self, ROUNDING_SENSITIVE};
use hone_testkit::{drafted_replies, drafter_oracle, image_oracle};

macro_rules! shares {
    ($($share:ident)*) => {
        const SHARES: &[&str] = &[$(stringify!($share)),*];
        $(
            #[test]
            #[ignore = "needs an NVIDIA card"]
            fn $share() {
                check(stringify!($share));
            }
        )*
    };
}

shares!(a b c d e f g h i j k l);

#[test]
#[ignore = "needs an NVIDIA card"]
fn rounding_sensitive() {
    let is_sensitive = |name: &&str| ROUNDING_SENSITIVE.iter().any(|it| it.0 == *name);
    judge(oracle::stored().iter().map(String::as_str).filter(is_sensitive));
}

#[test]
#[ignore = "needs an NVIDIA card"]
fn text_encoders() {
    hone_testkit::text_encoders::check(&crate::device);
}

#[test]
#[ignore = "needs an NVIDIA card"]
fn images() {
    image_oracle::check(&crate::device);
}

#[test]
#[ignore = "needs an NVIDIA card"]
fn drafters() {
    let mut names = oracle::stored();
    names.retain(|it| it.starts_with("drafters/"));
    assert!(!names.is_empty(), "HONE_ORACLES leaves no drafter");
    judge(names.iter().map(String::as_str));
}

#[test]
#[ignore = "needs an NVIDIA card"]
fn replies_are_the_same_with_a_drafter() {
    for (name, _) in drafter_oracle::DRAFTERS {
        let folder = tempfile::tempdir().unwrap();
        println!("{}", drafted_replies::check(&crate::device, name, folder.path()));
    }
}

#[test]
#[ignore = "needs an NVIDIA card"]
fn turns_are_the_same_with_drafts_and_a_cached_prefix() {
    for preset in drafted_replies::PRESETS_FOR_TURNS {
        let folder = tempfile::tempdir().unwrap();
        drafted_replies::check_turns(&crate::device, preset, folder.path());
    }
}

fn check(share: &str) {
    let share = SHARES.iter().position(|&it| it == share).expect("a listed share");
    let mut names = oracle::stored();
    names.retain(|name| ROUNDING_SENSITIVE.iter().all(|it| it.0 != name));
    judge(names.iter().skip(share).step_by(SHARES.len()).map(String::as_str));
}

fn judge<'a>(names: impl Iterator<Item = &'a str>) {
    oracle::report(names.flat_map(|name| oracle::gpu_verdicts(&crate::part, name)));
}
