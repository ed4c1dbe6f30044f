//! Anthropic's Messages API.

mod content_blocks;
mod reply;
mod request;

pub(crate) use reply::SIGNATURE;
pub(crate) use request::parse;
