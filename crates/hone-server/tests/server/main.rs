//! A test whose name starts like `a3` holds hone to that fault of other servers: `a` for the
//! agents' protocols, `x` for context and streaming, `s` for safety, and `j` and `t` as in hone-chat.

mod clients;
mod fields;
mod gateway;
mod memory;
mod messages;
mod notices;
mod openai;
mod refusals;
mod responses;
mod safety;
mod schemas;
mod streams;
mod support;
