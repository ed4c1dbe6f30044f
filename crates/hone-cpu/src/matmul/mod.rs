//! Matmuls, and the ops that consist of them.

#![allow(unsafe_code)]

mod block;
mod chunk;
mod format;
mod inputs;
mod integer;
pub mod matrix_unit;
mod panel;
mod panel_runs;
mod unpackers;

use std::ops::Range;

use hone_graph::reference::math::{choices, route, sigmoid};
use hone_graph::{Experts, Ffn, Router, Weight};

use self::inputs::Inputs;
pub use self::panel::{Panel, pack};
use self::panel_runs::PanelRuns;
use crate::memory::{Rows, Scratch};
use crate::op_context::OpContext;
use crate::setting::Setting;
use crate::simd::math::{activate, apply_gate, scale, vectors_mut};
use crate::simd::{Floats, LANES, Simd, at_level};
use crate::weights::Matrix;

/// Experts add to the same rows, so a task keeps its panels through all of them. This many tasks
/// for each thread balance the load and still read long runs of each expert.
const EXPERT_TASKS_PER_THREAD: usize = 4;
/// How many panels ahead such a task prefetches.
const PANELS_AHEAD: usize = 2;

/// An encoder's long span is multiplied in runs of this many rows, whose prepared inputs and hidden
/// rows stay in the caches.
const RUN_ROWS: usize = 512;

/// The working memory of matmuls.
#[derive(Default)]
pub struct MatmulKernel {
    inputs: Inputs,
    hidden: Rows,
    router_logits: Rows,
}

/// Which rows go through which slice of a stacked matrix, and with what weight.
#[derive(Default)]
struct Routing {
    /// For each prepared input, the row of the step that it comes from and returns to.
    rows: Vec<usize>,
    shares: Vec<f32>,
    batches: Vec<Batch>,
}

/// Prepared inputs that pass over a slice together, few enough to stay in cache.
struct Batch {
    expert: usize,
    inputs: Range<usize>,
}

impl Batch {
    /// Each input with each panel, and where [`multiply`] leaves their sums.
    fn results(&self, panels: Range<usize>) -> impl Iterator<Item = (usize, usize, usize)> {
        let rows = self.inputs.len();
        self.inputs.clone().enumerate().flat_map(move |(row, input)| {
            panels.clone().enumerate().map(move |(at, panel)| (input, panel, at * rows + row))
        })
    }
}

impl Routing {
    /// One for each run of the rows.
    fn dense(setting: Setting, rows: usize) -> impl Iterator<Item = Self> {
        (0..rows).step_by(RUN_ROWS).map(move |first| {
            let run = first..rows.min(first + RUN_ROWS);
            Self::new(&setting, &run.map(|row| (0, row, 1.0)).collect::<Vec<_>>())
        })
    }

    /// From (expert, row, share) in order of expert.
    fn new(setting: &Setting, choices: &[(usize, usize, f32)]) -> Self {
        let mut routing = Self::default();
        let experts = choices.chunk_by(|a, b| a.0 == b.0);
        for batch in experts.flat_map(|choices| choices.chunks(setting.rows)) {
            let first = routing.rows.len();
            routing.batches.push(Batch { expert: batch[0].0, inputs: first..first + batch.len() });
            routing.rows.extend(batch.iter().map(|choice| choice.1));
            routing.shares.extend(batch.iter().map(|choice| choice.2));
        }
        routing
    }
}

impl MatmulKernel {
    /// `output = weight · input`, for each pair.
    pub fn project(
        &mut self,
        cx: &mut OpContext,
        input: &Rows,
        outputs: &mut [(Weight, &mut Rows)],
    ) {
        let inputs = &mut self.inputs;
        let matrices = Vec::from_iter(outputs.iter().map(|it| cx.weights.matrix(it.0)));
        let all_panels = matrices.iter().map(|it| it.rows().div_ceil(LANES)).sum();
        let width = PanelRuns::width(&cx.setting, all_panels, input.count());
        let (mut tasks, mut targets) = (0, Vec::new());
        for (&matrix, (_, output)) in matrices.iter().zip(outputs) {
            let runs = PanelRuns { panels: matrix.rows().div_ceil(LANES), width };
            targets.push((
                tasks,
                runs,
                matrix,
                output.resize(input.count(), matrix.rows()).share(),
            ));
            tasks += runs.count();
        }
        for routing in Routing::dense(cx.setting, input.count()) {
            inputs.prepare(cx, matrices.iter().map(|it| it.kind()), input, &routing.rows);
            let setting = cx.setting;
            cx.for_each(routing.batches.len() * tasks, &|task, scratch| {
                let (batch, task) = (&routing.batches[task / tasks], task % tasks);
                let (first, runs, matrix, output) =
                    targets.iter().rfind(|it| it.0 <= task).expect("a target");
                let panels = runs.get(task - first);
                let [sums] = multiply(&setting, inputs, batch, [*matrix], (&panels, None), scratch);
                for (input, panel, at) in batch.results(panels) {
                    // SAFETY: these rows of these panels are this task's.
                    unsafe { output.part(routing.rows[input], panel * LANES, LANES) }
                        .copy_from_slice(&sums[at]);
                }
            });
        }
    }

    /// `residual += matrix · input`
    pub fn add_projection(
        &mut self,
        cx: &mut OpContext,
        matrix: Matrix,
        input: &Rows,
        residual: &mut Rows,
    ) {
        for routing in Routing::dense(cx.setting, input.count()) {
            self.inputs.prepare(cx, [matrix.kind()], input, &routing.rows);
            add(cx, &self.inputs, &routing, matrix, residual);
        }
    }

    /// `residual += ffn(input)`
    pub fn add_ffn(&mut self, cx: &mut OpContext, ffn: Ffn, input: &Rows, residual: &mut Rows) {
        for routing in Routing::dense(cx.setting, input.count()) {
            self.add_routed(cx, ffn, &routing, input, residual);
        }
    }

    /// Fills the rows of [`hone_graph::Routes`].
    pub fn route(
        &mut self,
        cx: &mut OpContext,
        router: Router,
        input: &Rows,
        (chosen, shared_gate): (&mut Rows, Option<&mut Rows>),
    ) {
        let mut logits = std::mem::take(&mut self.router_logits);
        let mut outputs = vec![(router.weight, &mut logits)];
        outputs.extend(router.shared_gate.zip(shared_gate));
        self.project(cx, input, &mut outputs);
        let bias = router.bias.map_or(&[][..], |bias| cx.weights.vector(bias));
        chosen.resize(input.count(), 2 * router.used);
        for row in 0..input.count() {
            chosen.row_mut(row).copy_from_slice(&route(router, logits.row(row), bias));
        }
        self.router_logits = logits;
    }

    /// `residual += experts(input)`
    pub fn add_experts(
        &mut self,
        cx: &mut OpContext,
        experts: Experts,
        (input, chosen, shared_gate): (&Rows, &Rows, Option<&Rows>),
        residual: &mut Rows,
    ) {
        let of_row =
            |row| choices(chosen.row(row)).map(move |(expert, share)| (expert, row, share));
        let choices = (0..input.count()).flat_map(of_row).collect();
        self.add_chosen(cx, experts.routed, choices, input, residual);

        if let Some(shared) = experts.shared {
            let share = |row| shared_gate.map_or(1.0, |gate| sigmoid(gate.row(row)[0]));
            let choices: Vec<_> = (0..input.count()).map(|row| (0, row, share(row))).collect();
            let routing = Routing::new(&cx.setting, &choices);
            self.add_routed(cx, shared, &routing, input, residual);
        }
    }

    /// Adds each (expert, row, share) of `ffn`'s stacks.
    pub fn add_chosen(
        &mut self,
        cx: &mut OpContext,
        ffn: Ffn,
        mut choices: Vec<(usize, usize, f32)>,
        input: &Rows,
        residual: &mut Rows,
    ) {
        choices.sort_unstable_by_key(|&(expert, row, _)| (expert, row));
        let routing = Routing::new(&cx.setting, &choices);
        let pager = cx.weights.pager.as_ref();
        pager.inspect(|it| it.fetch(cx, ffn, input.count(), choices.iter().map(|it| it.0)));
        self.add_routed(cx, ffn, &routing, input, residual);
    }

    fn add_routed(
        &mut self,
        cx: &mut OpContext,
        ffn: Ffn,
        routing: &Routing,
        input: &Rows,
        residual: &mut Rows,
    ) {
        let [up, down] = [ffn.up, ffn.down].map(|weight| cx.weights.matrix(weight));
        let gate = ffn.gate.map(|weight| cx.weights.matrix(weight));
        let kinds = gate.into_iter().chain([up]).map(|it| it.kind());
        self.inputs.prepare(cx, kinds, input, &routing.rows);
        let hidden = self.hidden.resize(routing.rows.len(), down.columns()).share();
        let (setting, inputs, panels) = (cx.setting, &self.inputs, down.columns() / LANES);
        let runs = PanelRuns::new(&setting, panels, routing.rows.len());
        cx.for_each(routing.batches.len() * runs.count(), &|task, scratch| {
            let (batch, own) =
                (&routing.batches[task / runs.count()], runs.get(task % runs.count()));
            let first = batch.expert * panels;
            let at = (&(first + own.start..first + own.end), None);
            let [gates, ups] = match gate {
                Some(gate) => multiply(&setting, inputs, batch, [gate, up], at, scratch),
                None => [multiply(&setting, inputs, batch, [up], at, scratch)[0], &[]],
            };
            // SAFETY: the batch's rows of these panels are this task's.
            let target = |row, panel: usize| unsafe { hidden.part(row, panel * LANES, LANES) };
            at_level!(setting.level, |s| {
                for (row, panel, at) in batch.results(own.clone()) {
                    let gate = s.load(&gates[at]);
                    let result = match ups.get(at) {
                        Some(up) => apply_gate(s, ffn.activation, gate, s.load(up)),
                        None => activate(s, ffn.activation, gate),
                    };
                    s.store(result, &mut vectors_mut(target(row, panel))[0]);
                }
            });
        });
        self.inputs.prepare(
            cx,
            [down.kind()],
            &self.hidden,
            &Vec::from_iter(0..routing.rows.len()),
        );
        add(cx, &self.inputs, routing, down, residual);
    }
}

/// Adds `matrix` times each prepared input to the row of `residual` that it was routed from.
fn add(
    cx: &mut OpContext,
    inputs: &Inputs,
    routing: &Routing,
    matrix: Matrix,
    residual: &mut Rows,
) {
    let (setting, panels) = (cx.setting, residual.width() / LANES);
    let residual = residual.share();
    let add_panels = |batch: &Batch, own: Range<usize>, upcoming, scratch: &mut Scratch| {
        let first = batch.expert * panels;
        let at = (&(first + own.start..first + own.end), upcoming);
        let [sums] = multiply(&setting, inputs, batch, [matrix], at, scratch);
        // SAFETY: a task has either a batch's own rows of a panel, or the whole panel.
        let target = |input: usize, panel: usize| unsafe {
            residual.part(routing.rows[input], panel * LANES, LANES)
        };
        at_level!(setting.level, |s| {
            for (input, panel, at) in batch.results(own.clone()) {
                let (target, share) =
                    (&mut vectors_mut(target(input, panel))[0], routing.shares[input]);
                s.store(s.mul_add(s.load(&sums[at]), s.splat(share), s.load(target)), target);
            }
        });
    };
    if routing.batches.iter().all(|batch| batch.expert == routing.batches[0].expert) {
        let runs = PanelRuns::new(&setting, panels, routing.rows.len());
        return cx.for_each(routing.batches.len() * runs.count(), &|task, scratch| {
            let batch = &routing.batches[task / runs.count()];
            add_panels(batch, runs.get(task % runs.count()), None, scratch);
        });
    }
    let run = panels.div_ceil(setting.threads * EXPERT_TASKS_PER_THREAD);
    let visits = |task: usize| {
        let own = task * run..panels.min((task + 1) * run);
        routing.batches.iter().flat_map(move |batch| own.clone().map(move |panel| (batch, panel)))
    };
    cx.for_each(panels.div_ceil(run), &|task, scratch| {
        // A thread's next task is mostly the next number.
        let mut later = visits(task).chain(visits(task + 1)).skip(PANELS_AHEAD);
        for (batch, panel) in visits(task) {
            let upcoming = later.next().map(|(batch, panel)| batch.expert * panels + panel);
            add_panels(batch, panel..panel + 1, upcoming, scratch);
        }
    });
}

/// The same panels of each matrix times a batch, while an `upcoming` one is prefetched.
fn multiply<'a, const N: usize>(
    setting: &Setting,
    inputs: &Inputs,
    batch: &Batch,
    matrices: [Matrix; N],
    (panels, upcoming): (&Range<usize>, Option<usize>),
    [sums, working @ ..]: &'a mut Scratch,
) -> [&'a [Floats]; N] {
    let rows = batch.inputs.len();
    let mut all_sums = sums.take(N * panels.len() * rows).chunks_exact_mut(panels.len() * rows);
    matrices.map(|matrix| {
        let (inputs, sums) = (inputs.for_kind(matrix.kind()), all_sums.next().expect("N of them"));
        let upcoming = upcoming.map(|it| matrix.panel(it).bytes);
        Panel { upcoming, ..matrix.panels(panels.clone()) }.multiply(
            setting,
            inputs,
            batch.inputs.clone(),
            sums,
            working,
        );
        for (panel, sums) in panels.clone().zip(sums.chunks_exact_mut(rows)) {
            if let Some(factor) = matrix.factor(panel * LANES) {
                scale(sums.as_flattened_mut(), factor);
            }
            if let Some(bias) = matrix.bias.chunks(LANES).nth(panel) {
                let bias: Floats =
                    std::array::from_fn(|lane| bias.get(lane).copied().unwrap_or(0.0));
                sums.iter_mut().for_each(|row| *row = std::array::from_fn(|it| row[it] + bias[it]));
            }
        }
        &*sums
    })
}
