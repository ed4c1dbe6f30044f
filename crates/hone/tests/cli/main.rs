//! The binary as users meet it, on tiny random models, in a scratch home.

mod activity;
mod app;
mod bad_input;
mod benchmarks;
mod commands;
mod connecting;
mod context_window;
mod devices;
mod drafters;
#[cfg(target_os = "linux")]
mod drivers;
mod embeddings;
#[cfg(target_os = "linux")]
mod emulated_gpu;
mod engine;
#[cfg(target_os = "linux")]
mod gpu_memory;
mod image_encoding;
mod images;
mod infill;
mod installing;
mod lifecycle;
mod n_choices;
mod ollama_api;
mod owner_token;
mod prompts;
mod python_clients;
mod recommend;
mod report;
mod request_defaults;
mod rig;
mod saved_context;
mod self_check;
mod service;
mod serving;
mod settings;
mod splits;
mod stored_models;
mod upgrading;
#[cfg(unix)]
mod websocket;
