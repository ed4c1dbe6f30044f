//! Every family against outside logits, in shares that compile their kernels side by side.

use hone_testkit::oracle;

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

fn check(share: &str) {
    let share = SHARES.iter().position(|&it| it == share).expect("a listed share");
    let verdicts = |name: &String| {
        oracle::gpu_verdicts(&|graph, format| Box::new(crate::load(graph, format)), name)
    };
    oracle::report(oracle::stored().iter().skip(share).step_by(SHARES.len()).flat_map(verdicts));
}
