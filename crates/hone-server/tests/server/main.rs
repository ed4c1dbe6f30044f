//! The server over a scripted model, through HTTP on loopback.

mod auth;
mod bad_requests;
mod clients;
mod fields;
mod gateway;
mod images;
mod infill;
mod memory;
mod messages;
mod notices;
mod ollama;
mod openai;
mod responses;
mod responses_socket;
mod responses_state;
mod schemas;
mod scripted;
mod streams;
mod support;
mod tokens;
