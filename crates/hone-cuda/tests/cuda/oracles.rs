//! Every family against outside logits, in shares that compile their kernels in parallel.

use hone_testkit::image_oracle;
use hone_testkit::oracle::{self, ROUNDING_SENSITIVE};
use hone_testkit::split::LoadPart;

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
    judge(ROUNDING_SENSITIVE.iter().map(|it| it.0));
}

#[test]
#[ignore = "needs an NVIDIA card"]
fn text_encoders() {
    hone_testkit::text_encoders::check(&|graph, format| Box::new(crate::load(graph, format)));
}

#[test]
#[ignore = "needs an NVIDIA card"]
fn images() {
    image_oracle::check(&|graph, format| Box::new(crate::load(graph, format)));
}

fn check(share: &str) {
    let share = SHARES.iter().position(|&it| it == share).expect("a listed share");
    let mut names = oracle::stored();
    names.retain(|name| ROUNDING_SENSITIVE.iter().all(|it| it.0 != name));
    judge(names.iter().skip(share).step_by(SHARES.len()).map(String::as_str));
}

fn judge<'a>(names: impl Iterator<Item = &'a str>) {
    let load: LoadPart = &|graph, format| Box::new(crate::load(graph, format));
    oracle::report(names.flat_map(|name| oracle::gpu_verdicts(load, name)));
}
