//! The reference keeps its own contract, and the suite catches faults that are planted in it.

use std::panic::{AssertUnwindSafe, catch_unwind};

use hone_graph::reference::Reference;
use hone_graph::{
    Activation, Attention, Builder, CacheFormat, Device, DeviceError, Graph, Mask, Op, Pairing,
    Pooling, Recurrent, Scoring, Span, Step, StepOutput, StreamUpdate, Weight,
};
use hone_testkit::conformance::{self as case, Load};
use hone_weights::{Tensor, TensorType};

fn reference(graph: Graph, format: CacheFormat) -> Box<dyn Device> {
    Box::new(Reference::new(graph, format))
}

hone_testkit::conformance_tests!(reference);

#[track_caller]
fn assert_caught(case: fn(Load), load: Load) {
    let panic = catch_unwind(AssertUnwindSafe(|| case(load))).expect_err("the fault went unseen");
    let message = panic.downcast_ref::<String>().expect("a message");
    assert!(message.contains("is off by") || message.contains("wrong tokens"), "{message}");
}

fn rebuilt(
    graph: &Graph,
    edit_op: impl Fn(&mut Op),
    edit_tensor: impl Fn(&Tensor) -> Tensor,
) -> Graph {
    let mut g = graph.encoder_rows().map_or_else(Builder::default, Builder::encoder);
    graph.weights().iter().for_each(|tensor| _ = g.weight(&edit_tensor(tensor)));
    // Values are numbered in order, so the new graph's equal the old one's.
    for matrix in (0..graph.weights().len()).map(Weight) {
        if let Some(bias) = graph.bias(matrix) {
            let bias =
                Tensor::from_f32(&format!("bias {}", matrix.0), &graph[matrix].shape()[1..], bias);
            let bias = g.weight(&edit_tensor(&bias));
            g.bias(matrix, bias);
        }
    }
    for (at, mut op) in graph.all_ops().iter().cloned().enumerate() {
        graph
            .entries()
            .skip(1)
            .filter(|&it| graph.entry(it).start == at)
            .for_each(|it| g.entry(it));
        edit_op(&mut op);
        match op {
            Op::Embed { table, scale, .. } => _ = g.embed(table, scale),
            Op::EmbedNgrams { table, .. } => _ = g.embed_ngrams((*table).clone()),
            Op::AddToStreams(StreamUpdate { streams, count, input, shares, normed }) => {
                match normed {
                    Some((norm, _)) => {
                        _ = g.add_to_streams_and_normalise((streams, count), input, shares, norm)
                    }
                    None => g.add_to_streams((streams, count), input, shares),
                }
            }
            Op::MixStreams { input, gates, output } => {
                _ = g.mix_streams((input, input.width / output.width), gates)
            }
            Op::CompareStreams { inputs, output } => _ = g.compare_streams(inputs, output.width),
            Op::MixDepths(it) => {
                _ = g.mix_depths(&it.sources, (it.queries, it.outputs.len()), it.epsilon)
            }
            Op::Blend { inputs, gates, .. } => _ = g.blend(inputs, gates),
            Op::ClipHeads { input, clip, .. } => _ = g.clip_heads(input, clip),
            Op::MixProfiles { input, profiles, .. } => _ = g.mix_profiles(input, profiles),
            Op::Zeros { output } => _ = g.zeros(output.width),
            Op::Input { output } => _ = g.input(output.width),
            Op::Route { input, norm, router, .. } => _ = g.route(input, norm, router),
            Op::Project { input, norm, outputs } => {
                outputs.into_iter().for_each(|(weight, _)| _ = g.project(input, norm, [weight]));
            }
            Op::AddProjection { residual, input, weight } => {
                g.add_projection(residual, input, weight)
            }
            Op::AddNormed { residual, input, norm, scale } => {
                g.add_normed_groups(residual, input, graph[norm.weight].columns(), norm, scale)
            }
            Op::AddFfn { residual, input, norm, ffn } => g.add_ffn(residual, input, norm, ffn),
            Op::AddExperts { residual, input, norm, experts } => {
                g.add_experts(residual, input, norm, experts)
            }
            Op::Gate { input, first, gate, activation, output } => {
                _ = g.gate(
                    input,
                    [first, input.width].map(|it| it / output.width),
                    gate,
                    activation,
                )
            }
            Op::Concat { inputs, .. } => _ = g.concat(inputs),
            Op::StoreKv { kv, attention, .. } => _ = g.store_kv(kv, attention),
            Op::AddConvolution { residual, input, filter } => {
                g.add_convolution(residual, input, filter)
            }
            Op::Attend { query, kv: Some([key, value]), attention, .. } => {
                _ = g.attend([query, key, value], attention)
            }
            Op::Attend { query, attention, .. } => _ = g.attend_shared(query, attention),
            Op::Recurrent { inputs, layer, .. } => _ = g.recurrent(&inputs, layer),
            Op::KeepOutputRows { .. } => {}
            Op::Logits { input, head } => g.logits(input, head),
            Op::AddPositions { residual, table, axis } => g.add_positions(residual, table, axis),
            Op::LayerNorm { input, norm, .. } => _ = g.layer_norm(input, norm),
            Op::Clamp { input, bounds, .. } => _ = g.clamp(input, bounds),
            Op::Slice { input, first, output, .. } => {
                _ = g.columns(input, first..first + output.width)
            }
            Op::Output { input, pooling } => g.output(input, pooling),
        }
    }
    g.finish().unwrap()
}

fn in_attention(case: fn(Load), edit: fn(&mut Attention)) {
    assert_caught(case, &|graph, format| {
        let edit = |op: &mut Op| {
            if let (Op::Attend { attention, .. }, CacheFormat::K8V4) = (op, format) {
                edit(attention);
            }
        };
        reference(rebuilt(&graph, edit, Tensor::clone), format)
    });
}

#[test]
fn each_missing_bias_is_caught() {
    // The router's, those of three FFNs, two projections' and the head's.
    for number in 0..13 {
        assert_caught(case::biases, &|graph, format| {
            let biased = (0..graph.weights().len()).filter(|&it| graph.bias(Weight(it)).is_some());
            let name = format!("bias {}", Vec::from_iter(biased)[number]);
            let clear = |it: &Tensor| {
                if it.name() == name { it.scaled(&[0.0]).unwrap() } else { it.clone() }
            };
            reference(rebuilt(&graph, |_| {}, clear), format)
        });
    }
}

#[test]
fn faults_in_ops_are_caught() {
    // Planted only under the format with the widest tolerance.
    let with = |case, faulty: CacheFormat, edit: fn(&mut Op)| {
        assert_caught(case, &|graph, format| {
            let edit = if format == faulty { edit } else { |_: &mut Op| {} };
            reference(rebuilt(&graph, edit, Tensor::clone), format)
        });
    };
    with(case::attention, CacheFormat::K8V4, |op| {
        if let Op::Attend { attention, .. } = op {
            attention.scale *= 1.1;
        }
    });
    with(case::attention, CacheFormat::K8V4, |op| {
        if let Op::Attend { attention, .. } = op {
            attention.rope.pairing = Pairing::Halves;
        }
    });
    with(case::long_attention, CacheFormat::K8V4, |op| {
        if let Op::Attend { attention, .. } = op {
            attention.rope.frequencies[0] *= 1.0001;
        }
    });
    with(case::delta_net, CacheFormat::F16, |op| {
        if let Op::Recurrent { layer: Recurrent::DeltaNet(net), .. } = op {
            net.alpha_bias = net.decay;
        }
    });
    with(case::experts, CacheFormat::F16, |op| {
        if let Op::Route { router, .. } = op {
            router.total *= if router.used == 8 { 0.8 } else { 1.0 };
        }
    });
    with(case::experts, CacheFormat::F16, |op| {
        if let Op::Route { router, .. } = op {
            router.scoring = Scoring::Softmax;
        }
    });
    with(case::mamba, CacheFormat::F16, |op| {
        if let Op::Recurrent { layer: Recurrent::Mamba(mamba), .. } = op {
            mamba.step_bias = mamba.decay;
        }
    });
    with(case::sliding_attention, CacheFormat::K8V4, |op| {
        if let Op::Attend { attention: Attention { window: Some(window @ 150), .. }, .. } = op {
            *window += 1;
        }
    });
    with(case::norms_and_gates, CacheFormat::F16, |op| {
        if let Op::Gate { activation: activation @ Activation::Gelu, .. } = op {
            *activation = Activation::Silu;
        }
    });
    with(case::routing, CacheFormat::F16, |op| {
        if let Op::AddExperts { experts, .. } = op {
            experts.routes.shared_gate = None;
        }
    });
    for edit in [
        |it: &mut Attention| {
            if it.mask == Mask::Bidirectional {
                it.mask = Mask::Causal
            }
        },
        |it: &mut Attention| {
            if it.mask == Mask::BidirectionalInRanges {
                it.mask = Mask::Bidirectional
            }
        },
    ] {
        in_attention(case::masks, edit);
    }
    in_attention(case::sinks, |it| it.sinks = None);
    in_attention(case::scaled_attention, |it| it.rope.gain = 1.0);
    in_attention(case::scaled_attention, |it| {
        it.scale_growth.iter_mut().for_each(|growth| growth.period += 1);
    });
    with(case::clamped_swiglu, CacheFormat::F16, |op| {
        if let Op::AddExperts { experts, .. } = op {
            experts.routed.activation = Activation::Silu;
        }
    });
    with(case::capped_swiglu, CacheFormat::F16, |op| {
        if let Op::AddExperts { experts, .. } = op {
            experts.routed.activation = Activation::Silu;
        }
    });
    with(case::depths, CacheFormat::F16, |op| {
        if let Op::Blend { gates, .. } = op {
            gates.reverse();
        }
    });
    with(case::clipped_heads, CacheFormat::F16, |op| {
        if let Op::ClipHeads { clip, .. } = op {
            clip.limit *= 1.1;
        }
    });
    in_attention(case::distance_bias, |it| it.distance_bias = None);
    in_attention(case::distance_bias, |it| it.row_sinks = None);
    in_attention(case::rope_positions, |it| it.rope.axes.swap(1, 2));
    in_attention(case::value_sizes, |it| it.scale = (it.value_size as f32).sqrt().recip());
    with(case::entries, CacheFormat::F16, |op| {
        if let Op::StoreKv { kv, .. } = op {
            kv.reverse();
        }
    });
    with(case::span_convolutions, CacheFormat::F16, |op| {
        if let Op::AddConvolution { residual, input, .. } = op {
            *input = *residual;
        }
    });
}

#[test]
fn faults_in_encoders_are_caught() {
    let with = |case, edit: fn(&mut Op)| {
        assert_caught(case, &|graph, format| {
            reference(rebuilt(&graph, edit, Tensor::clone), format)
        });
    };
    macro_rules! plant {
        ($case:ident, $op:pat => $edit:expr) => {
            with(case::$case, |op| {
                if let $op = op {
                    $edit
                }
            })
        };
    }
    plant!(text_encoders, Op::Attend { attention, .. } => attention.mask = Mask::Causal);
    plant!(text_encoders, Op::Attend { attention, .. } => attention.mask = Mask::Bidirectional);
    plant!(text_encoders, Op::AddPositions { axis: axis @ 1, .. } => *axis = 2);
    plant!(text_encoders, Op::LayerNorm { norm, .. } => norm.bias = None);
    plant!(pooling, Op::Output { pooling: it @ Pooling::Last, .. } => *it = Pooling::First);
    plant!(image_encoders, Op::Attend { attention, .. } => attention.rope.axes.reverse());
    plant!(image_encoders, Op::Attend { attention, .. } => attention.scale *= 0.75);
    plant!(image_encoders, Op::Attend { attention: Attention { norms: [Some(it), ..], .. }, .. } => it.epsilon /= 0.5625);
    plant!(image_encoders, Op::Clamp { bounds, .. } => bounds[1] = f32::MAX);
    plant!(image_encoders, Op::Slice { first, .. } => *first = 0);
    plant!(encoder_extremes, Op::Gate { activation, .. } => *activation = Activation::Gelu);
    plant!(encoder_extremes, Op::LayerNorm { norm, .. } => norm.epsilon *= 1.1);
}

#[test]
fn padded_heads_change_no_result() {
    for case in [case::text_encoders, case::image_encoders] {
        case(&|graph, format| reference(graph.with_padded_heads().into_owned(), format));
    }
}

#[test]
fn one_misread_byte_in_each_block_is_caught() {
    for kind in TensorType::ALL.into_iter().filter(|kind| kind.block_len() > 1) {
        let misread = |tensor: &Tensor| {
            let mut bytes = tensor.bytes(0..tensor.rows()).to_vec();
            if tensor.kind() == kind {
                bytes.chunks_mut(kind.block_bytes()).for_each(|block| block[16] = 0);
            }
            Tensor::new(tensor.name(), tensor.kind(), tensor.shape(), bytes)
        };
        assert_caught(case::projections, &|graph, format| {
            reference(rebuilt(&graph, |_| {}, misread), format)
        });
    }
}

/// The reference, reading each span wrongly.
struct Misreading(Reference, fn(&mut Span));

impl Device for Misreading {
    fn max_rows(&self) -> usize {
        self.0.max_rows()
    }
    fn is_asynchronous(&self) -> bool {
        false
    }
    fn submit(&mut self, mut step: Step) -> Result<(), DeviceError> {
        step.spans.iter_mut().for_each(self.1);
        self.0.submit(step)
    }
    fn collect(&mut self) -> Result<StepOutput, DeviceError> {
        self.0.collect()
    }
    hone_testkit::forward_context_to!(0);
}

#[test]
fn faults_in_steps_are_caught() {
    let with = |case, misread: fn(&mut Span)| {
        assert_caught(case, &|graph, format| {
            Box::new(Misreading(Reference::new(graph, format), misread))
        });
    };
    with(case::batching, |span| span.position -= usize::from(span.position == 15));
    with(case::drafts, |span| span.accepted_drafts = span.accepted_drafts.min(19));
    with(case::snapshots, |span| span.snapshots.iter_mut().for_each(|row| *row -= *row / 69));
    with(case::masks, |span| span.bidirectional.iter_mut().for_each(|range| range.end -= 1));
    with(case::rope_positions, |span| span.rope_positions.retain(|&it| it != [16; 3]));
    with(case::embedded_rows, |span| span.embeddings.iter_mut().for_each(|x| *x *= 3.0));
    with(case::entries, |span| span.embeddings.reverse());
    with(case::span_convolutions, |span| span.noise_position = None);
    with(case::pages, |span| span.pages.sort_unstable());
    with(case::pipelining, |span| span.tokens[0] = span.tokens[0].min(76));
    with(case::sampling, |span| span.tokens[0] = span.tokens[0].min(76));
    with(case::sampling, |span| {
        span.outputs.iter_mut().filter_map(|it| it.sampling.as_mut()).for_each(|it| it.min_p = 0.0);
    });
}
