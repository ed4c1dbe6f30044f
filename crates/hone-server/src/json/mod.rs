//! Reading a request's JSON body, within limits of size and depth.

mod body;
mod field;

pub(crate) use body::{Body, MAX_BODY_BYTES, model_in, read_body};
pub(crate) use field::Field;
