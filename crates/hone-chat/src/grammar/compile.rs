//! Runs llguidance's compiler on a grammar, within limits of time, memory and stack.

use std::panic::AssertUnwindSafe;
use std::thread;

use llguidance::api::{GrammarInit, ParserLimits, TopLevelGrammar};
use llguidance::toktrie::{ApproximateTokEnv, InferenceCapabilities};
use llguidance::{Matcher, ParserFactory, panic_utils};

/// llguidance recurses along a grammar's rules. This is enough for the largest that hone writes or
/// accepts, in a build without optimisation, and only the part that is used takes memory.
const COMPILER_STACK: usize = 512 << 20;

/// Caps the time and memory that a grammar may take, above what the widest object needs.
pub(super) fn limits() -> ParserLimits {
    ParserLimits {
        max_items_in_row: 50_000,
        step_max_items: 1_000_000,
        initial_lexer_fuel: 4_000_000,
        step_lexer_fuel: 1_000_000,
        verbose_errors: false,
        precompute_large_lexemes: false,
        ..Default::default()
    }
}

/// Reads `source`, which is quick but leaves its size unchecked.
pub(super) fn check(source: &str) -> Result<(), String> {
    let grammar = GrammarInit::Serialized(TopLevelGrammar::from_lark(source.into()));
    let problem = on_large_stack(|| grammar.validate(None, limits()).into_error())?;
    problem.map_or(Ok(()), |problem| Err(first_line(&problem)))
}

/// Compiles `source` whole, for a vocabulary of bytes.
pub(super) fn test_compile(source: &str) -> Result<(), String> {
    let (bytes, abilities) =
        (ApproximateTokEnv::single_byte_env(), InferenceCapabilities::default());
    let mut factory = ParserFactory::new(&bytes, abilities, &[]).map_err(|it| it.to_string())?;
    *factory.quiet().limits_mut() = limits();
    let mask = compile(&factory, source)?.compute_mask_or_eos();
    mask.map(drop).map_err(|problem| first_line(&problem.to_string()))
}

pub(super) fn compile(factory: &ParserFactory, source: &str) -> Result<Matcher, String> {
    let grammar = TopLevelGrammar::from_lark(source.into());
    let matcher = on_large_stack(|| Matcher::new(factory.create_parser(grammar)))?;
    matcher.get_error().map_or(Ok(matcher), |problem| Err(first_line(&problem)))
}

/// A panic in `work` is an error too. Caught in llguidance's own way, it calls no panic hook.
fn on_large_stack<T: Send>(work: impl FnOnce() -> T + Send) -> Result<T, String> {
    let caught = || panic_utils::catch_unwind(AssertUnwindSafe(|| Ok(work())));
    thread::scope(|scope| {
        let thread = thread::Builder::new().stack_size(COMPILER_STACK).spawn_scoped(scope, caught);
        let thread = thread.map_err(|error| format!("no thread could compile it: {error}"))?;
        let result = thread.join().map_err(|_| "its compiler has failed")?;
        result.map_err(|problem| first_line(&problem.to_string()))
    })
}

/// llguidance's later lines quote the grammar, which users never wrote.
pub(super) fn first_line(problem: &str) -> String {
    problem.lines().next().unwrap_or_default().into()
}
