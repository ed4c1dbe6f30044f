//! Writing a grammar in llguidance's dialect of Lark.

use std::fmt::Write;
use std::panic::AssertUnwindSafe;
use std::thread;

use foldhash::HashMap;
use llguidance::api::{GrammarInit, ParserLimits, TopLevelGrammar};
use llguidance::toktrie::{ApproximateTokEnv, InferenceCapabilities};
use llguidance::{Matcher, ParserFactory, panic_utils};
use serde_json::{Value, json};

use crate::shape::Id;

/// llguidance recurses along a grammar's rules. This is enough for the largest that hone writes or
/// accepts, in a build without optimisation, and only the part that is used takes memory.
const COMPILER_STACK: usize = 512 << 20;

#[derive(Clone, Default)]
pub(super) struct Lark {
    source: String,
    /// The name of each body that has been defined, so that it is defined once.
    names: HashMap<String, String>,
    count: usize,
    /// The unions that rules have named, but that have no rule yet.
    pub undefined: Vec<Id>,
    /// An object's properties come in the order of its schema.
    pub keeps_order: bool,
    /// The schema keywords that this grammar does not enforce.
    pub relaxed: Vec<&'static str>,
}

impl Lark {
    pub fn finish(&self, start: &str) -> String {
        format!("start: {start}\n{}", self.source)
    }

    pub fn rule(&mut self, body: &str) -> String {
        self.named("r", "", body)
    }

    /// One lexeme, which is far quicker to mask than a rule.
    pub fn terminal(&mut self, body: &str) -> String {
        self.named("T", "", body)
    }

    /// A lexeme that ends at its first match.
    pub fn lazy(&mut self, regex: &str) -> String {
        self.named("r", "[lazy]", &pattern(regex))
    }

    /// What llguidance makes of the schema of a scalar, or `None` if it refuses that.
    pub fn leaf(&mut self, schema: &Value) -> Option<String> {
        let schema = json!({"allOf": [schema], "x-guidance": {"whitespace_flexible": false}});
        let body = format!("%json {schema}");
        if !self.names.contains_key(&format!("r{body}")) {
            check(&format!("start: {body}")).ok()?;
        }
        Some(self.rule(&body))
    }

    fn named(&mut self, kind: &str, options: &str, body: &str) -> String {
        let key = format!("{kind}{options}{body}");
        if let Some(name) = self.names.get(&key) {
            return name.clone();
        }
        let name = self.new_name(kind);
        self.define(&format!("{name}{options}"), body);
        self.names.insert(key, name.clone());
        name
    }

    /// True the first time that it is asked about a name.
    pub fn is_new(&mut self, name: &str) -> bool {
        self.names.insert(name.into(), name.into()).is_none()
    }

    pub fn new_name(&mut self, kind: &str) -> String {
        self.count += 1;
        format!("{kind}{}", self.count)
    }

    pub fn define(&mut self, name: &str, body: &str) {
        let _ = writeln!(self.source, "{name}: {body}");
    }

    pub fn relax(&mut self, keyword: &'static str) {
        if !self.relaxed.contains(&keyword) {
            self.relaxed.push(keyword);
        }
    }
}

pub(super) fn literal(text: &str) -> String {
    // Lark's strings are JSON's, but for this one character.
    Value::from(text).to_string().replace('\x7F', "\\u007f")
}

pub(super) fn pattern(regex: &str) -> String {
    format!("/{}/", llguidance::regex_to_lark(regex, ""))
}

/// The grammar of the texts that `regex` matches whole.
pub fn lark_of_regex(regex: &str) -> String {
    format!("start: {}", pattern(regex))
}

pub(super) fn either(options: impl IntoIterator<Item = String>) -> String {
    format!("({})", options.into_iter().collect::<Vec<_>>().join(" | "))
}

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
pub(super) fn try_out(source: &str) -> Result<(), String> {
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
