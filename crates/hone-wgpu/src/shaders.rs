//! Kernels as text: WGSL files, filled in by Jinja with a variant's numbers and tensor types.

use std::collections::BTreeMap;
use std::fmt::{self, Write};
use std::sync::LazyLock;

use hone_weights::TensorType;
use minijinja::syntax::SyntaxConfig;
use minijinja::{AutoEscape, Environment, Value};

use crate::tensor_types::Format;

macro_rules! kernels {
    ($($kernel:ident: $($file:ident)*;)*) => {
        /// Each kernel with the files that it is made of.
        const KERNELS: &[(&str, &[&str])] = &[$((stringify!($kernel), &[
            include_str!("../shaders/common.wgsl"),
            include_str!("../shaders/chain.wgsl"),
            $(include_str!(concat!("../shaders/", stringify!($file), ".wgsl")),)*
            include_str!(concat!("../shaders/", stringify!($kernel), ".wgsl")),
        ])),*];
    };
}

kernels! {
    embed: weight_tiles grid_tiles;
    gemv: weight_tiles grid_tiles fused_routing;
    gemm: weight_tiles grid_tiles cooperative_matrix gemm_common;
    gemm_mma: weight_tiles grid_tiles mma gemm_common;
    heads: pool_addressing cache hadamard;
    attention_rows: pool_addressing cache attention;
    attention_tiles: pool_addressing cache cooperative_matrix attention;
    attention_mma: pool_addressing cache mma mma_int8 attention;
    merge: hadamard;
    index_heads: pool_addressing;
    score_blocks: pool_addressing;
    convolve: pool_addressing recurrent;
    recurrent_scan: pool_addressing recurrent recurrent_inputs;
    delta_chunk_inputs: pool_addressing recurrent delta_inputs;
    delta_state: pool_addressing recurrent;
    delta_row: pool_addressing recurrent delta_inputs;
    logit_penalties: sampling;
    sample: sampling;
    peak_flops: cooperative_matrix;
    add_bias:; soft_cap:; combine_experts:; peak_bandwidth:; count:; fill:; gate:; gated_norm:;
    keep_output_rows:; normalise:; activations_to_f16:; route:; sort_experts:; span_convolution:;
    add_positions:; layer_norm:; clamp:; slice:; pool_rows:; choose_blocks:;
    add_to_streams:; mix_streams:; compare_streams:; mix_depths:; blend:; clip_heads:;
    mix_profiles:;
}

static TEMPLATES: LazyLock<Environment> = LazyLock::new(|| {
    let mut templates = Environment::new();
    let syntax = SyntaxConfig::builder().line_statement_prefix("#").build();
    templates.set_syntax(syntax.expect("a valid syntax"));
    templates.set_auto_escape_callback(|_| AutoEscape::None);
    templates.set_loader(|name| {
        let files = KERNELS.iter().find(|(kernel, _)| *kernel == name);
        Ok(files.map(|(_, files)| {
            files.iter().flat_map(|it| it.lines()).map(expand).collect::<String>()
        }))
    });
    templates
});

/// `#const` is short for a Jinja variable and a WGSL constant of one name.
fn expand(line: &str) -> String {
    match line.strip_prefix("#const ").and_then(|rest| rest.split_once(" = ")) {
        Some((name, value)) => {
            format!("#set {name} = {value}\nconst {name} = {{{{ {name} }}}}u;\n")
        }
        None => format!("{line}\n"),
    }
}

pub fn fingerprint() -> u64 {
    let sources: String = KERNELS.iter().flat_map(|(_, files)| files.iter().copied()).collect();
    xxhash_rust::xxh3::xxh3_64(sources.as_bytes())
}

/// A kernel with everything that its text depends on.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Variant {
    pub kernel: &'static str,
    numbers: BTreeMap<&'static str, usize>,
    kinds: Vec<TensorType>,
}

impl Variant {
    pub(crate) fn of(kernel: &'static str) -> Self {
        Self { kernel, numbers: BTreeMap::new(), kinds: Vec::new() }
    }

    pub(crate) fn with(mut self, name: &'static str, number: impl Into<usize>) -> Self {
        self.numbers.insert(name, number.into());
        self
    }

    pub(crate) fn reading(self, kinds: &[TensorType]) -> Self {
        Self { kinds: kinds.into(), ..self }
    }

    /// Zero leaves the size to the driver.
    pub(crate) fn in_subgroups_of(self, size: usize) -> Self {
        if size > 0 { self.with("SUBGROUP_SIZE", size) } else { self }
    }

    /// What its pipeline must ask for.
    pub fn subgroup_size(&self) -> Option<usize> {
        self.numbers.get("SUBGROUP_SIZE").copied()
    }

    pub(crate) fn reads_weights(&self) -> bool {
        !self.kinds.is_empty()
    }

    /// Whether it declares the weights writable, as `weight_tiles.wgsl` does.
    pub(crate) fn pins_loads(&self) -> bool {
        self.uses_matrices() || self.has("PINNED")
    }

    /// Whether it waits for earlier dispatches as `chain.wgsl` does.
    pub(crate) fn is_chained(&self) -> bool {
        self.has("CHAINED")
    }

    pub(crate) fn uses_matrices(&self) -> bool {
        self.has("MATRIX") || self.has("WARPS")
    }

    fn has(&self, name: &str) -> bool {
        self.numbers.get(name).is_some_and(|&it| it > 0)
    }

    /// How many buffers of a pool it binds.
    pub(crate) fn shards(&self) -> usize {
        self.numbers.get("SHARDS").copied().unwrap_or(0)
    }

    pub fn source(&self) -> String {
        let formats = self.kinds.iter().map(|&kind| Format::of(kind).for_template(kind));
        let numbers = self.numbers.iter().map(|(&name, &number)| (name, Value::from(number)));
        let variables: BTreeMap<_, _> = numbers.chain([("FORMATS", formats.collect())]).collect();
        let rendered = TEMPLATES.get_template(self.kernel).and_then(|it| it.render(variables));
        let mut source = rendered.unwrap_or_else(|error| panic!("{self}: {error:#}"));
        for (name, number) in &self.numbers {
            write!(source, "\nconst {name} = {number}u;").expect("a string takes anything");
        }
        source
    }
}

impl fmt::Display for Variant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?} {:?}", self.kernel, self.kinds, self.numbers)
    }
}

#[cfg(test)]
mod tests {
    /// `largest_in_subgroup` says why.
    #[test]
    fn no_kernel_takes_a_subgroups_minimum_or_maximum() {
        for (kernel, files) in super::KERNELS {
            let code = files.iter().flat_map(|it| it.lines()).filter(|it| !it.starts_with("//"));
            for line in code {
                assert!(!line.contains("subgroupMax") && !line.contains("subgroupMin"), "{kernel}");
            }
        }
    }
}
