//! A recurrent layer's state as the kernels keep it, and where a snapshot has the same floats.

use hone_graph::{DeltaNet, MAX_DRAFTS, Mamba, Recurrent, TAPS};

use crate::launch::words;

/// DeltaNet or Mamba, as `recurrent_scan.wgsl` sees both.
#[derive(Clone, Copy)]
pub struct Heads {
    pub count: usize,
    pub key: usize,
    pub value: usize,
    key_heads: usize,
    tiled_heads: bool,
    channels: usize,
    /// The channels at which the queries, keys and values start.
    starts: [usize; 3],
}

/// Floats that adjoin in both layouts.
pub struct Segment {
    pub in_snapshot: usize,
    pub on_device: usize,
    pub len: usize,
}

impl Heads {
    pub fn of_delta_net(net: &DeltaNet) -> Self {
        let DeltaNet { key_heads, value_heads: count, head_size: size, tiled_heads, .. } = *net;
        let (channels, starts) = (net.channels(), [0, 1, 2].map(|it| it * key_heads * size));
        Self { count, key: size, value: size, key_heads, tiled_heads, channels, starts }
    }

    pub fn of_mamba(mamba: &Mamba) -> Self {
        let Mamba { heads: count, groups: key_heads, head_size: value, state_size: key, .. } =
            *mamba;
        let (channels, starts) =
            (mamba.channels(), [mamba.width() + key_heads * key, mamba.width(), 0]);
        Self { count, key, value, key_heads, tiled_heads: false, channels, starts }
    }

    fn of(layer: &Recurrent) -> Option<Self> {
        match layer {
            Recurrent::DeltaNet(net) => Some(Self::of_delta_net(net)),
            Recurrent::Mamba(mamba) => Some(Self::of_mamba(mamba)),
            _ => None,
        }
    }

    /// The kernel's, from `input` to `tiled_heads`.
    pub fn parameters(self, input: usize) -> Vec<u32> {
        let Self {
            count, key_heads, tiled_heads, channels, starts: [queries, keys, values], ..
        } = self;
        words![input, channels, queries, keys, values, count, key_heads, tiled_heads]
    }

    /// The channels that one head reads.
    fn filtered(self) -> usize {
        2 * self.key + self.value
    }

    fn head_words(self) -> usize {
        self.key * self.value + (TAPS - 1) * self.filtered()
    }
}

pub fn state_words(layer: &Recurrent) -> usize {
    Heads::of(layer).map_or(layer.state_len(), |heads| heads.count * heads.head_words())
}

/// A place in the pool holds a state, or the inputs of a span's drafts.
pub fn item_words(layer: &Recurrent) -> usize {
    let inputs = Heads::of(layer).map_or(layer.output_width(), |it| it.count * (it.filtered() + 2));
    state_words(layer).max(MAX_DRAFTS * inputs).next_multiple_of(4)
}

/// They cover both layouts. Heads that share a key each have a copy of its history.
pub fn segments(layer: &Recurrent) -> Vec<Segment> {
    let Some(heads @ Heads { count, key, value, key_heads, channels, starts, .. }) =
        Heads::of(layer)
    else {
        return vec![Segment { in_snapshot: 0, on_device: 0, len: layer.state_len() }];
    };
    let (mut all, mut on_device) = (Vec::new(), 0);
    let mut add = |in_snapshot: usize, len: usize| {
        all.push(Segment { in_snapshot, on_device, len });
        on_device += len;
    };
    for head in 0..count {
        let key_head =
            if heads.tiled_heads { head % key_heads } else { head / (count / key_heads) };
        add((TAPS - 1) * channels + head * key * value, key * value);
        for row in (0..TAPS - 1).map(|age| age * channels) {
            add(row + starts[0] + key_head * key, key);
            add(row + starts[1] + key_head * key, key);
            add(row + starts[2] + head * value, value);
        }
    }
    all
}
