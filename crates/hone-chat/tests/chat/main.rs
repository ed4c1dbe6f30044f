//! A test whose name starts like `t3` holds hone to that fault of other servers: `t` for calls
//! and reasoning, `j` for templates, `g` for grammars and `x` for streaming.

mod calls;
mod families;
mod files;
mod grammars;
mod pairing;
mod prompts;
mod random_schemas;
mod round_trips;
mod schemas;
mod support;
mod tokenizer_keys;
mod validator;
