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
mod openai;
mod responses;
mod schemas;
mod scripted;
mod streams;
mod support;
