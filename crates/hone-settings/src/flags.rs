//! The settings, each of which is both a flag and a key of `config.toml`.

use std::io;
use std::num::NonZero;
use std::path::{self, PathBuf};

use clap::{Args, ValueEnum};
use hone_graph::CacheFormat;
use hone_messages::{Result, Size};
use hone_placement::{DeviceList, Limits};
use serde::{Deserialize, Deserializer, Serialize};

use crate::token_count;

pub const DEFAULT_PORT: u16 = 10100;
pub const NO_DRAFTER: &str = "none";

/// How a model is loaded, wherever that happens.
#[derive(Args, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[command(next_help_heading = "Loading")]
pub struct LoadSettings {
    /// auto, cpu, cuda, vulkan, metal, or a list such as cuda:0,cuda:1,cpu [default: auto]
    #[arg(long, value_name = "DEVICES")]
    pub device: Option<DeviceList>,
    /// The format of the KV cache [default: auto]
    #[arg(long, ignore_case = true)]
    #[serde(deserialize_with = "choice")]
    pub kv: Option<KvChoice>,
    /// The context window in tokens, such as 32k [default: the model's own, as far as memory holds it]
    #[arg(long, value_name = "N", value_parser = token_count::tokens::<NonZero<usize>>)]
    #[serde(deserialize_with = "token_count::deserialize_tokens")]
    pub context: Option<NonZero<usize>>,
    /// `context` is the top level's, so it is lowered for a model whose own window is shorter.
    #[arg(skip)]
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub context_is_general: bool,
    /// CPU threads [default: all that this process may use]
    #[arg(long, value_name = "N", value_parser = token_count::positive::<NonZero<usize>>)]
    pub threads: Option<NonZero<usize>>,
    /// Use the kernels' default settings, and neither tune nor run the self-check
    #[arg(long = "no-tune", num_args = 0, default_missing_value = "false")]
    pub tune: Option<bool>,
    /// Turn off speculative decoding and MTP
    #[arg(long = "no-speculation", num_args = 0, default_missing_value = "false")]
    pub speculation: Option<bool>,
    /// A drafter's GGUF file that was trained for the model, or none [default: the catalogue's]
    #[arg(long, value_name = "FILE", value_parser = drafter)]
    pub drafter: Option<PathBuf>,
    /// The highest instruction set to use, such as portable or avx2 [default: the best]
    #[arg(long, env = "HONE_CPU_LEVEL", value_name = "LEVEL")]
    pub cpu_level: Option<String>,
    /// The budget for weights and context, such as 12G [default: what the machine can spare]
    #[arg(long, value_name = "SIZE")]
    pub memory: Option<Size>,
    /// The most to take of each GPU, such as 15G [default: all but 512M]
    #[arg(long, value_name = "SIZE")]
    pub gpu_memory: Option<Size>,
}

impl LoadSettings {
    pub fn limits(&self) -> Limits {
        let [memory, gpu_memory] = [self.memory, self.gpu_memory].map(|it| it.map(|size| size.0));
        Limits { devices: self.device.clone().unwrap_or_default(), memory, gpu_memory }
    }
}

/// How the server treats a model.
#[derive(Args, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ServingSettings {
    /// Unload a model that has been idle this long; 0 for never [default: 600]
    #[arg(long, value_name = "SECONDS")]
    pub idle_unload: Option<u32>,
    /// Move context that has been idle this long to disk [default: 60]
    #[arg(long, value_name = "SECONDS")]
    pub idle_save: Option<u32>,
    /// The most context to keep on disk; 0 for none [default: 16G]
    #[arg(long, value_name = "SIZE")]
    pub disk_cache: Option<Size>,
    /// Answer 503 when this many requests are running or waiting [default: 128]
    #[arg(long, value_name = "N", value_parser = token_count::positive::<NonZero<usize>>)]
    pub max_requests: Option<NonZero<usize>>,
    /// Kill a model's process that has not answered for this long [default: 20]
    #[arg(long, value_name = "SECONDS", value_parser = token_count::positive::<NonZero<u32>>)]
    pub hang_timeout: Option<NonZero<u32>>,
    #[arg(skip)]
    pub aliases: Option<Vec<String>>,
}

/// Settings of the server as a whole.
#[derive(Args, Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ServerSettings {
    /// The port to listen on; 0 for any [default: 10100]
    #[arg(long, env = "HONE_PORT")]
    pub port: Option<u16>,
    /// The address to listen on; any but a loopback one needs --api-key [default: 127.0.0.1]
    #[arg(long)]
    pub host: Option<String>,
    /// The key that requests must carry
    #[arg(long, env = "HONE_API_KEY", hide_env_values = true, value_name = "KEY")]
    pub api_key: Option<String>,
    /// Names that the server may be reached by, besides localhost and IP addresses
    #[arg(long, value_delimiter = ',', value_name = "NAMES")]
    pub allowed_hosts: Option<Vec<String>>,
    /// Web pages that may use the server, such as https://app.example
    #[arg(long, value_delimiter = ',', value_name = "ORIGINS")]
    pub allowed_origins: Option<Vec<String>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum KvChoice {
    Auto,
    K8v4,
    K8v8,
    F16,
}

impl KvChoice {
    pub fn format(self) -> Option<CacheFormat> {
        match self {
            Self::Auto => None,
            Self::K8v4 => Some(CacheFormat::K8V4),
            Self::K8v8 => Some(CacheFormat::K8V8),
            Self::F16 => Some(CacheFormat::F16),
        }
    }
}

/// A relative path would start from the folder of `config.toml`.
fn drafter(typed: &str) -> io::Result<PathBuf> {
    if typed == NO_DRAFTER { Ok(typed.into()) } else { path::absolute(typed) }
}

fn choice<'de, D: Deserializer<'de>, T: ValueEnum>(deserializer: D) -> Result<Option<T>, D::Error> {
    let parse = |name: String| {
        T::from_str(&name, true).map_err(|_| {
            let known = T::value_variants().iter().filter_map(T::to_possible_value);
            let known: Vec<String> = known.map(|it| it.get_name().to_owned()).collect();
            serde::de::Error::custom(format!("{name:?} is not one of {}", known.join(", ")))
        })
    };
    Option::deserialize(deserializer)?.map(parse).transpose()
}
