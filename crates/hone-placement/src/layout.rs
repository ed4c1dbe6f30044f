//! Which device takes which layers of a model, and the window that this leaves.

use hone_graph::PAGE_TOKENS;
use hone_graph::split::{HOST, Layer, Placement};
use serde::Serialize;

use super::Needs;
use super::memory::{WINDOW_STEP, page_bytes_on, page_bytes_within};
use crate::{Backend, Room, Rooms};

/// A split fills its cards with weights, so it keeps room for this many states and snapshots.
const STATES: usize = 6;
/// A card holds only a running state, and the snapshots of a step until it is collected.
const STATES_ON_A_CARD: usize = 3;

#[derive(Clone, Debug, Serialize)]
#[serde(transparent)]
pub struct Layout {
    /// In the order in which a token passes them. A split starts with the host.
    pub shares: Vec<Share>,
    /// `None` for a model on one device.
    #[serde(skip)]
    pub placement: Option<Placement>,
    /// Zero if the model does not load. The shares then tell what it would need.
    #[serde(skip)]
    pub window: usize,
    /// What there is for pages, states and snapshots.
    #[serde(skip)]
    pub context_bytes: usize,
}

#[derive(Clone, Debug, Serialize)]
pub struct Share {
    #[serde(flatten)]
    pub room: Room,
    pub layers: usize,
    /// The layers whose experts, or in a dense model whose FFN, it holds.
    pub ffns: usize,
    pub weight_bytes: usize,
    /// With working memory.
    #[serde(skip)]
    pub fixed_bytes: usize,
    /// With one sequence that fills the window.
    pub memory_bytes: usize,
    #[serde(skip)]
    loan: Loan,
}

/// What a card that streams lends to the host's FFNs while it decodes.
#[derive(Clone, Copy, Debug, Default)]
struct Loan {
    /// With no context, of which each page takes some back.
    bytes: usize,
    page_bytes: usize,
    /// The FFNs of its layers that the host holds, and what they would take together.
    ffns: usize,
    ffn_bytes: usize,
}

impl Share {
    /// How many of the host's FFNs it runs as well, while a lone sequence decodes at `depth`.
    pub fn kept_ffns(&self, depth: usize) -> usize {
        let Loan { bytes, page_bytes, ffns, ffn_bytes } = self.loan;
        let left = bytes.saturating_sub(depth.div_ceil(PAGE_TOKENS) * page_bytes);
        (left * ffns).checked_div(ffn_bytes).unwrap_or(0).min(ffns)
    }

    /// A host may only look tokens up.
    pub fn works(&self) -> bool {
        self.layers + self.ffns > 0
    }
}

impl Layout {
    pub fn is_split(&self) -> bool {
        self.placement.is_some()
    }

    /// The one with the head, which is the best.
    pub fn main(&self) -> &Share {
        self.shares.last().expect("a model is somewhere")
    }

    pub fn sum(&self, figure: fn(&Share) -> usize) -> usize {
        self.shares.iter().map(figure).sum()
    }

    /// Whether cards may fill their spare memory with the host's FFNs.
    pub fn lends(&self) -> bool {
        self.shares.iter().any(|share| share.loan.ffns > 0)
    }

    pub fn working_shares(&self) -> impl DoubleEndedIterator<Item = &Share> {
        self.shares.iter().filter(|share| share.works())
    }

    pub fn uses_processor(&self) -> bool {
        self.working_shares().any(|share| share.room.backend == Backend::Cpu)
    }

    /// Such as `cuda` or `cuda+cuda:1+cpu`.
    pub fn devices(&self) -> String {
        Vec::from_iter(self.working_shares().rev().map(|it| it.room.to_string())).join("+")
    }

    /// Layouts with the same key run at the same speed.
    pub fn key(&self) -> String {
        let counts = self.shares.iter().map(|it| format!(" {}/{}", it.layers, it.ffns));
        self.devices() + &counts.filter(|_| self.is_split()).collect::<String>()
    }
}

impl Rooms {
    /// The best GPU alone, if it holds `aim` tokens, then more GPUs, then the processor beside
    /// them. Failing that, the same for half of `aim`, and so on. The processor alone comes last.
    /// The window is as much of `wanted` as the outcome holds.
    pub fn lay_out(&self, needs: &Needs, aim: usize, wanted: usize) -> Layout {
        let gpus = Vec::from_iter(self.gpus.iter().copied().filter(|it| needs.runs_on(it.backend)));
        let fewest = if self.uses_every_gpu { gpus.len().max(1) } else { 1 };
        let mut alone = gpus.first().and_then(|&best| whole(needs, best, wanted));
        let splitter = Splitter { rooms: self, needs, layers: needs.layers(), wanted };
        let halved = |&it: &usize| (it > WINDOW_STEP).then(|| (it / 2).max(WINDOW_STEP));
        for aim in std::iter::successors(Some(aim), halved) {
            let found = alone.take_if(|it| fewest == 1 && it.window >= aim).or_else(|| {
                let teams = (fewest.max(2)..=gpus.len()).map(|count| (&gpus[..count], 0));
                let helps = self.host_computes && !gpus.is_empty() && !self.shares_one_memory();
                let burdens = (1..2 * splitter.layers.len()).filter(|_| helps);
                let mut tries = teams.chain(burdens.map(|burden| (&gpus[..], burden)));
                tries.find_map(|(gpus, burden)| splitter.split(gpus, burden, aim))
            });
            if let Some(layout) = found {
                return layout;
            }
        }
        match alone.filter(|_| !self.host_computes) {
            Some(refused) => Layout { window: 0, ..refused },
            None => whole(needs, self.host, wanted).expect("a processor runs every model"),
        }
    }
}

impl Needs {
    /// On all of a layout's devices, with `window` tokens of context, whether those fit or not.
    pub fn memory_bytes(&self, layout: &Layout, window: usize) -> usize {
        match self.on(&layout.main().room).filter(|_| !layout.is_split()) {
            Some(memory) => memory.at(window),
            None => layout.sum(|it| it.fixed_bytes) + Context::of(&self.layers()).bytes(window),
        }
    }
}

fn whole(needs: &Needs, room: Room, wanted: usize) -> Option<Layout> {
    let (memory, layers) = (needs.on(&room)?, needs.layers());
    let window = memory.window(wanted, room.capacity);
    let share = Share {
        room,
        layers: layers.len(),
        ffns: layers.iter().filter(|it| it.ffn_bytes > 0).count(),
        weight_bytes: needs.weight_bytes - needs.left_in_file(room.backend),
        fixed_bytes: memory.fixed,
        memory_bytes: memory.at(if window > 0 { window } else { wanted.min(WINDOW_STEP) }),
        loan: Loan::default(),
    };
    let context_bytes = page_bytes_within(room.backend, room.capacity.saturating_sub(memory.fixed));
    Some(Layout { shares: vec![share], placement: None, window, context_bytes })
}

struct Splitter<'a> {
    rooms: &'a Rooms,
    needs: &'a Needs,
    layers: Vec<Layer>,
    wanted: usize,
}

impl Splitter<'_> {
    /// The host takes `burden` FFNs, which leaves attention and its cache on the GPUs. Once it has
    /// them all, it takes whole layers.
    fn split(&self, gpus: &[Room], burden: usize, aim: usize) -> Option<Layout> {
        let ffns = self.layers.iter().filter(|it| it.ffn_bytes > 0).count();
        // Evenly spread, they cross the bus while the layers between them run.
        let (count, mut seen) = (burden.min(ffns), 0);
        let is_hosted = |layer: &Layer| {
            seen += usize::from(layer.ffn_bytes > 0);
            layer.ffn_bytes > 0 && seen * count / ffns > (seen - 1) * count / ffns
        };
        let hosted: Vec<bool> = self.layers.iter().map(is_hosted).collect();
        let rooms = Vec::from_iter([self.rooms.host].into_iter().chain(gpus.iter().rev().copied()));
        let parts = self.share_out(&rooms, &hosted, burden - count, aim)?;
        self.weigh(&rooms, Placement { parts, hosted }).filter(|it| it.window >= aim)
    }

    /// Gives each GPU layers in proportion to its memory, from the head backwards.
    fn share_out(
        &self,
        rooms: &[Room],
        hosted: &[bool],
        first: usize,
        aim: usize,
    ) -> Option<Vec<usize>> {
        let (mut parts, mut end) = (vec![HOST; self.layers.len()], self.layers.len());
        let free = |room: &Room| room.capacity.saturating_sub(self.overhead(room, hosted));
        for (part, room) in rooms.iter().enumerate().skip(1).rev() {
            let cost = |at: usize| {
                let layer = &self.layers[at];
                let held = layer.weight_bytes - if hosted[at] { layer.ffn_bytes } else { 0 };
                self.needs.repacked(room.backend, held) + Context::on(room, layer).bytes(aim)
            };
            let all_free: usize = rooms[1..=part].iter().map(free).sum();
            let fair =
                (first..end).map(cost).sum::<usize>() as f64 * free(room) as f64 / all_free as f64;
            let (mut used, start) = (0, end);
            while end >= first + part && used + cost(end - 1) <= free(room) {
                if end < start && (used + cost(end - 1) / 2) as f64 > fair {
                    break;
                }
                (used, end) = (used + cost(end - 1), end - 1);
                parts[end] = part;
            }
            if end == start {
                return None;
            }
        }
        (end == first).then_some(parts)
    }

    /// A card that streams holds one FFN as it arrives, and one as it runs.
    fn overhead(&self, room: &Room, hosted: &[bool]) -> usize {
        let streamed = self.layers.iter().zip(hosted).filter(|it| *it.1 && room.backend.streams());
        let largest = streamed.map(|(layer, _)| layer.ffn_bytes).max().unwrap_or(0);
        let keeps_an_ffn =
            self.layers.iter().zip(hosted).any(|(it, &away)| it.ffn_bytes > 0 && !away);
        self.needs.overhead_of_part(room, self.rooms.gpus.len() == 1 && keeps_an_ffn)
            + 2 * self.needs.repacked(room.backend, largest)
    }

    fn weigh(&self, rooms: &[Room], placement: Placement) -> Option<Layout> {
        let mut sums = vec![Layer::default(); rooms.len()];
        let share = |&room| Share {
            room,
            layers: 0,
            ffns: 0,
            weight_bytes: 0,
            fixed_bytes: 0,
            memory_bytes: 0,
            loan: Loan::default(),
        };
        let mut shares = Vec::from_iter(rooms.iter().map(share));
        for ((layer, &part), &hosted) in
            self.layers.iter().zip(&placement.parts).zip(&placement.hosted)
        {
            shares[part].layers += 1;
            shares[part].weight_bytes +=
                layer.weight_bytes - if hosted { layer.ffn_bytes } else { 0 };
            shares[if hosted { HOST } else { part }].ffns += usize::from(layer.ffn_bytes > 0);
            if hosted && layer.ffn_bytes > 0 && rooms[part].backend.streams() {
                shares[part].loan.ffns += 1;
                shares[part].loan.ffn_bytes +=
                    self.needs.repacked(rooms[part].backend, layer.ffn_bytes);
            }
            sums[part].page_bytes += layer.page_bytes;
            sums[part].state_bytes += layer.state_bytes;
        }
        let elsewhere: usize = shares[HOST + 1..].iter().map(|it| it.weight_bytes).sum();
        shares[HOST].weight_bytes = self.needs.weight_bytes.saturating_sub(elsewhere);
        for Share { room, weight_bytes, fixed_bytes, .. } in &mut shares {
            *fixed_bytes = self.overhead(room, &placement.hosted)
                + self.needs.repacked(room.backend, *weight_bytes);
        }

        // Every page lies on all devices, so the fullest one sets their number.
        let contexts =
            Vec::from_iter(rooms.iter().zip(&sums).map(|(room, sum)| Context::on(room, sum)));
        let (all, fixed) =
            (Context::of(&self.layers), shares.iter().map(|it| it.fixed_bytes).sum());
        let taken = Context { page_bytes: contexts.iter().map(|it| it.page_bytes).sum(), ..all };
        let mut pages =
            taken.pages_within(self.rooms.memory.unwrap_or(usize::MAX).checked_sub(fixed)?)?;
        for (share, context) in shares.iter().zip(&contexts) {
            pages = pages
                .min(context.pages_within(share.room.capacity.checked_sub(share.fixed_bytes)?)?);
        }
        let window = match pages.checked_sub(1)? * PAGE_TOKENS {
            tokens if tokens >= self.wanted => self.wanted,
            tokens => tokens - tokens % WINDOW_STEP,
        };
        let context_bytes = pages * all.page_bytes + all.states_bytes;
        // A loan fills the cards, which a limit on all memory may not allow.
        let cards: usize = rooms[HOST + 1..].iter().map(|it| it.capacity).sum();
        let fullest = cards + shares[HOST].fixed_bytes + context_bytes;
        for (share, context) in shares.iter_mut().zip(&contexts) {
            share.memory_bytes = share.fixed_bytes + context.bytes(window);
            let held = share.fixed_bytes + context.bytes(0) - self.needs.idle_scratch(&share.room);
            let (bytes, page_bytes) = (share.room.capacity - held, context.page_bytes);
            share.loan = match self.rooms.memory {
                Some(limit) if limit < fullest => Loan::default(),
                _ => Loan { bytes, page_bytes, ..share.loan },
            };
        }
        Some(Layout { shares, placement: Some(placement), window, context_bytes })
    }
}

/// What some layers of a split keep of their sequences.
#[derive(Clone, Copy)]
struct Context {
    page_bytes: usize,
    states_bytes: usize,
}

impl Context {
    /// As the engine counts it.
    fn of(layers: &[Layer]) -> Self {
        Self {
            page_bytes: layers.iter().map(|it| it.page_bytes).sum(),
            states_bytes: layers.iter().map(|it| STATES * it.state_bytes).sum(),
        }
    }

    fn on(room: &Room, layer: &Layer) -> Self {
        let states = if room.backend == Backend::Cuda { STATES_ON_A_CARD } else { STATES };
        Self {
            page_bytes: page_bytes_on(room.backend, layer.page_bytes),
            states_bytes: states * layer.state_bytes,
        }
    }

    fn bytes(&self, window: usize) -> usize {
        (window.div_ceil(PAGE_TOKENS) + 1).saturating_mul(self.page_bytes).min(usize::MAX >> 16)
            + self.states_bytes
    }

    fn pages_within(&self, bytes: usize) -> Option<usize> {
        let spare = bytes.checked_sub(self.states_bytes)?;
        Some(spare.checked_div(self.page_bytes).unwrap_or(usize::MAX).min(u32::MAX as usize))
    }
}
