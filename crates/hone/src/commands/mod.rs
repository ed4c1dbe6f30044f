//! One module for each command, with its arguments and `run`.

pub mod app;
pub mod completions;
pub mod connect;
pub mod disconnect;
pub mod doctor;
pub mod hardware;
pub mod launch;
pub mod logs;
pub mod models;
pub mod ps_stop;
pub mod pull;
pub mod recommend;
pub mod run;
pub mod serve;
pub mod service;
pub mod show;
mod show_fact;
mod show_text_encoder;
pub mod tune;
