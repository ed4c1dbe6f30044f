//! Compiles grammars for one model's vocabulary, and keeps them.

use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use foldhash::HashMap;
use llguidance::toktrie::{TokEnv, TokRxInfo, TokTrie, TokenizerEnv};
use llguidance::{Matcher, ParserFactory};

use super::compile::{compile, limits};
use super::stages;
use crate::syntax::Syntax;
use crate::{Tokenizer, Tool};

/// Far more than the tools of all of a user's agents.
const MAX_CACHED: usize = 1024;

/// A grammar, and what it leaves out of its schema.
type Slot = Arc<OnceLock<(Result<Mutex<Matcher>, String>, Vec<String>)>>;

pub(crate) struct GrammarCache {
    tokenizer: Arc<Tokenizer>,
    syntax: Syntax,
    stop_tokens: Vec<u32>,
    /// Slow to build, so that waits for the first request that needs it.
    factory: OnceLock<Result<ParserFactory, String>>,
    cached: Mutex<HashMap<String, Slot>>,
}

impl GrammarCache {
    pub fn new(tokenizer: Arc<Tokenizer>, syntax: Syntax, stop_tokens: Vec<u32>) -> Self {
        Self { tokenizer, syntax, stop_tokens, factory: OnceLock::new(), cached: Mutex::default() }
    }

    /// Compiles on another thread what these tools will need, while the prompt is being read.
    pub fn precompile(self: &Arc<Self>, tools: Arc<[Tool]>, last: bool) {
        let this = self.clone();
        std::thread::spawn(move || {
            let header = stages::header(this.syntax.calls, &tools, false);
            this.slot(&header, |_| this.compile(&header));
            for tool in tools.iter().take(MAX_CACHED / 2) {
                this.call_slot(tool, last);
            }
        });
    }

    /// Likewise for one grammar, so that the engine's thread need not compile it.
    pub fn precompile_source(self: &Arc<Self>, source: String) {
        let this = self.clone();
        std::thread::spawn(move || drop(this.slot(&source, |_| this.compile(&source))));
    }

    pub fn matcher(&self, source: &str) -> Result<Matcher, String> {
        fresh(&self.slot(source, |_| self.compile(source)))
    }

    pub fn call(&self, tool: &Tool, last: bool) -> Result<Matcher, String> {
        fresh(&self.call_slot(tool, last))
    }

    /// What the grammar of this tool's calls does not enforce.
    pub fn relaxed(&self, tool: &Tool, last: bool) -> Vec<String> {
        self.call_slot(tool, last).get().map(|(_, relaxed)| relaxed.clone()).unwrap_or_default()
    }

    fn call_slot(&self, tool: &Tool, last: bool) -> Slot {
        let (name, syntax) = (&tool.name, self.syntax.calls);
        let last = last && syntax.separator.is_some();
        self.slot(
            &format!("{last} {name} {} {:?}", tool.parameters, tool.input_grammar),
            |not_enforced| {
                let (source, relaxed) = stages::call(syntax, tool, last, false);
                if !relaxed.is_empty() {
                    eprintln!("note: tool {name:?}: not enforced: {}", relaxed.join(", "));
                }
                not_enforced.extend(relaxed.into_iter().map(String::from));
                self.compile(&source).or_else(|problem| {
                    *not_enforced = vec![stages::WHOLE_SCHEMA.into()];
                    eprintln!("note: tool {name:?}: its schema is not enforced: {problem}");
                    self.compile(&stages::call(syntax, tool, last, true).0)
                })
            },
        )
    }

    fn slot(
        &self,
        key: &str,
        compile: impl FnOnce(&mut Vec<String>) -> Result<Matcher, String>,
    ) -> Slot {
        let mut cached = self.cached.lock().unwrap_or_else(PoisonError::into_inner);
        if cached.len() >= MAX_CACHED && !cached.contains_key(key) {
            cached.clear();
        }
        let slot = cached.entry(key.into()).or_default().clone();
        drop(cached);
        slot.get_or_init(|| {
            let mut relaxed = Vec::new();
            (compile(&mut relaxed).map(Mutex::new), relaxed)
        });
        slot
    }

    fn compile(&self, source: &str) -> Result<Matcher, String> {
        compile(self.factory()?, source)
    }

    fn factory(&self) -> Result<&ParserFactory, String> {
        let factory = self.factory.get_or_init(|| {
            let vocabulary: TokEnv = Arc::new(Vocabulary::new(self)?);
            let mut factory = ParserFactory::new_simple(&vocabulary).map_err(|e| e.to_string())?;
            *factory.quiet().limits_mut() = limits();
            Ok(factory)
        });
        factory.as_ref().map_err(Clone::clone)
    }

    /// Some tokens that spell `bytes`, for bringing a matcher up to date.
    pub fn spell(&self, bytes: &[u8]) -> Result<Vec<u32>, String> {
        Ok(self.factory()?.tok_env().tok_trie().greedy_tokenize(bytes))
    }
}

/// A copy that shares no lexer, so that one reply cannot use up the limits of the next.
fn fresh(slot: &Slot) -> Result<Matcher, String> {
    let compiled = slot.get().ok_or("the grammar was not compiled")?.0.as_ref()?;
    Ok(compiled.lock().unwrap_or_else(PoisonError::into_inner).deep_clone())
}

/// The tokens as llguidance sees them. A marker of the syntax is text there, whether the model
/// has a token for it or not, so one grammar serves both.
struct Vocabulary {
    trie: TokTrie,
    tokenizer: Arc<Tokenizer>,
}

impl Vocabulary {
    fn new(
        GrammarCache { tokenizer, syntax, stop_tokens, .. }: &GrammarCache,
    ) -> Result<Self, String> {
        let size = tokenizer.vocabulary_size() as u32;
        let word = |token| {
            let piece = tokenizer.piece(token);
            match syntax.hides(tokenizer, token) || stop_tokens.contains(&token) {
                true => [&[TokTrie::SPECIAL_TOKEN_MARKER], piece].concat(),
                false => piece.to_vec(),
            }
        };
        let stops: Vec<u32> = stop_tokens.iter().copied().filter(|&token| token < size).collect();
        let first = *stops.first().ok_or("the model has no token that ends its turn")?;
        let words: Vec<Vec<u8>> = (0..size).map(word).collect();
        let trie = TokTrie::from(&TokRxInfo::new(size, first), &words).with_eos_tokens(&stops);
        Ok(Self { trie, tokenizer: tokenizer.clone() })
    }
}

impl TokenizerEnv for Vocabulary {
    fn tok_trie(&self) -> &TokTrie {
        &self.trie
    }

    /// Text that a grammar forces is written in the tokens that the model knows it by.
    fn tokenize_bytes(&self, bytes: &[u8]) -> Vec<u32> {
        let is_text = |token, _| !self.trie.is_special_token(token);
        let encode = |text: &str| self.tokenizer.encode_where(text, is_text);
        let tokens = self.trie.tokenize_with_greedy_fallback(bytes, encode);
        // A tokenizer may normalise its text or put a space before it.
        if self.trie.decode_raw(&tokens) == bytes {
            tokens
        } else {
            self.trie.greedy_tokenize(bytes)
        }
    }
}
