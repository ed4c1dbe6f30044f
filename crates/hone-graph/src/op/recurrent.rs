//! The layers that carry a state from row to row.
//!
//! A convolution is `[taps, channels]`: a causal filter for each channel, oldest tap first. Its
//! last inputs open the layer's state, oldest first.

use crate::{Activation, Norm, Weight};

/// The taps of the convolution before DeltaNet and Mamba.
pub const TAPS: usize = 4;

#[derive(Clone, Copy, Debug)]
pub enum Recurrent {
    DeltaNet(DeltaNet),
    Mamba(Mamba),
    ShortConv(ShortConv),
    /// Gives the previous row's input, and zeros for the first.
    Delay {
        width: usize,
    },
}

/// Gated DeltaNet. Its inputs are all query, key and value heads, then the gate, alpha and beta.
/// After the history, its state is `[value head][key][value]`.
#[derive(Clone, Copy, Debug)]
pub struct DeltaNet {
    pub key_heads: usize,
    pub value_heads: usize,
    pub head_size: usize,
    /// Whether value heads take the key heads in turn. Otherwise consecutive ones share one.
    pub tiled_heads: bool,
    pub convolution: Weight,
    /// For each value head, the state decays by `exp(decay * softplus(alpha + alpha_bias))`.
    pub decay: Weight,
    pub alpha_bias: Weight,
    /// Applied to each head's result. Its epsilon also guards the query and key norms.
    pub norm: Norm,
    /// What the gate passes before it multiplies that: SiLU or the sigmoid.
    pub gate: Activation,
}

/// Mamba-2. Its inputs are the gate, then all heads with all groups' B and C, then the steps.
/// Consecutive heads share a group. After the history, its state is `[head][B's element][value]`.
#[derive(Clone, Copy, Debug)]
pub struct Mamba {
    pub heads: usize,
    pub groups: usize,
    pub head_size: usize,
    /// The length of B and of C.
    pub state_size: usize,
    pub convolution: Weight,
    pub convolution_bias: Weight,
    /// For each head, the state decays by `exp(decay * softplus(step + step_bias))`.
    pub decay: Weight,
    pub step_bias: Weight,
    /// For each head, how much of its input passes the state by.
    pub skip: Weight,
    /// Applied to each group's gated result, with weights of its own.
    pub norm: Norm,
}

/// `convolution(x)`, or if it is `gated` `c * convolution(b * x)` for the inputs `b`, `c` and `x`.
#[derive(Clone, Copy, Debug)]
pub struct ShortConv {
    pub width: usize,
    pub taps: usize,
    pub convolution: Weight,
    pub gated: bool,
    /// If not zero, it is not gated, and each of so many groups of consecutive channels has taps
    /// that vary. A second input says what each row adds to them: group by group, newest tap first.
    pub varying_groups: usize,
}

impl ShortConv {
    pub const MAX_TAPS: usize = 16;

    pub fn plain(width: usize, taps: usize, convolution: Weight) -> Self {
        Self { width, taps, convolution, gated: false, varying_groups: 0 }
    }
}

impl Recurrent {
    /// The floats of one sequence's state.
    pub fn state_len(&self) -> usize {
        match self {
            Self::DeltaNet(net) => net.state_len(),
            Self::Mamba(mamba) => mamba.history_len() + mamba.width() * mamba.state_size,
            Self::ShortConv(conv) => (conv.taps - 1) * conv.width,
            Self::Delay { width } => *width,
        }
    }

    pub fn input_widths(&self) -> Vec<usize> {
        match *self {
            Self::DeltaNet(net) => {
                vec![net.channels(), self.output_width(), net.value_heads, net.value_heads]
            }
            Self::Mamba(mamba) => vec![mamba.width(), mamba.channels(), mamba.heads],
            Self::ShortConv(conv) if conv.varying_groups > 0 => {
                vec![conv.width, conv.varying_groups * conv.taps]
            }
            Self::ShortConv(conv) => vec![conv.width; if conv.gated { 3 } else { 1 }],
            Self::Delay { width } => vec![width],
        }
    }

    pub fn output_width(&self) -> usize {
        match *self {
            Self::DeltaNet(net) => net.value_heads * net.head_size,
            Self::Mamba(mamba) => mamba.width(),
            Self::ShortConv(ShortConv { width, .. }) | Self::Delay { width } => width,
        }
    }

    pub(super) fn vectors(&self) -> Vec<Weight> {
        match self {
            Self::DeltaNet(net) => {
                vec![net.convolution, net.decay, net.alpha_bias, net.norm.weight]
            }
            Self::Mamba(it) => {
                let convolution = [it.convolution, it.convolution_bias];
                [&convolution[..], &[it.decay, it.step_bias, it.skip, it.norm.weight]].concat()
            }
            Self::ShortConv(conv) => vec![conv.convolution],
            Self::Delay { .. } => Vec::new(),
        }
    }
}

impl DeltaNet {
    pub fn channels(&self) -> usize {
        (2 * self.key_heads + self.value_heads) * self.head_size
    }

    pub fn history_len(&self) -> usize {
        (TAPS - 1) * self.channels()
    }

    pub fn state_len(&self) -> usize {
        self.history_len() + self.value_heads * self.head_size * self.head_size
    }

    /// The query and key head that a value head reads.
    pub fn key_head(&self, value_head: usize) -> usize {
        match self.tiled_heads {
            true => value_head % self.key_heads,
            false => value_head / (self.value_heads / self.key_heads),
        }
    }
}

impl Mamba {
    /// Of all heads together.
    pub fn width(&self) -> usize {
        self.heads * self.head_size
    }

    pub fn channels(&self) -> usize {
        self.width() + 2 * self.groups * self.state_size
    }

    pub fn history_len(&self) -> usize {
        (TAPS - 1) * self.channels()
    }
}
