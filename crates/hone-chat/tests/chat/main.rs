//! Tokenizers, prompts, parsers and grammars, on scripted models of each family.

mod calls;
mod families;
mod grammars;
mod harmony;
mod images;
mod inkling;
mod model_files;
mod prompts;
mod random_schemas;
mod round_trips;
mod schemas;
mod support;
mod tokenizer_keys;
mod tool_result_order;
mod validator;
