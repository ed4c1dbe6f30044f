//! One file a family, and one line here.

pub mod bert;
mod gemma3;
mod gemma4;
mod gpt_oss;
mod inkling;
mod lfm;
mod llama;
mod mistral3;
mod muse_glimmer;
mod nemotron_h;
pub mod qwen;
mod qwen35;
mod qwen4_exp;
mod smollm3;

use crate::family::{EncoderFamily, Family};

pub const FAMILIES: [&Family; 20] = [
    &llama::LLAMA,
    &smollm3::SMOLLM3,
    &qwen::QWEN2,
    &qwen::QWEN3,
    &qwen::QWEN3_MOE,
    &qwen35::QWEN3_NEXT,
    &qwen35::QWEN35,
    &qwen35::QWEN35_MOE,
    &qwen4_exp::QWEN4_EXP,
    &gemma3::GEMMA3,
    &gemma4::GEMMA4,
    &lfm::LFM2,
    &lfm::LFM2_MOE,
    &lfm::LFM3,
    &nemotron_h::NEMOTRON_H,
    &nemotron_h::NEMOTRON_H_MOE,
    &muse_glimmer::MUSE_GLIMMER,
    &gpt_oss::GPT_OSS,
    &mistral3::MISTRAL3,
    &inkling::INKLING2_LOOP,
];

pub const ENCODER_FAMILIES: [&EncoderFamily; 3] =
    [&bert::BERT, &bert::NOMIC_BERT, &qwen::QWEN3_ENCODER];
/// Those of them that have no chat models.
pub const ENCODER_ONLY: [&str; 2] = [bert::BERT.name, bert::NOMIC_BERT.name];
