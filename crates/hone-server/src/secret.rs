//! Names that nobody can guess.

/// In hexadecimal digits.
pub(crate) fn secret<const BYTES: usize>() -> String {
    let mut bytes = [0; BYTES];
    getrandom::fill(&mut bytes).expect("the system has random bytes");
    bytes.map(|byte| format!("{byte:02x}")).concat()
}
