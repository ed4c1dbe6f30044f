//! The binary as users meet it, on tiny random models, in a scratch home.

mod activity;
mod app;
mod bad_input;
mod choices;
mod choosing;
mod clients;
mod commands;
mod connecting;
mod devices;
mod engine;
mod lifecycle;
mod measuring;
mod owner;
mod prompts;
mod rig;
mod saving;
mod self_check;
mod service;
mod serving;
mod settings;
mod splits;
mod stored;
mod upgrading;
mod windows;
