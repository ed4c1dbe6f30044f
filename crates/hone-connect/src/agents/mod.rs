//! The agents that hone connects: one file each, and one line here.

mod claude_code;
mod cline;
mod codex;
mod hermes;
mod oh_my_pi;
mod openclaw;
mod opencode;
mod pi;
mod sub_agent_files;

pub use self::codex::catalogue as codex_catalogue;
use crate::Agent;

pub const AGENTS: [&Agent; 8] = [
    &claude_code::AGENT,
    &codex::AGENT,
    &opencode::AGENT,
    &pi::AGENT,
    &oh_my_pi::AGENT,
    &cline::AGENT,
    &hermes::AGENT,
    &openclaw::AGENT,
];
