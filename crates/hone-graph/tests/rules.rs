//! What the builder and a step's check refuse, since kernels rely on both.

use hone_graph::{
    Attention, Builder, CacheFormat, EMBEDDED_TOKEN, Entry, Graph, GraphError, LmHead, MAX_DRAFTS,
    MAX_OUTPUTS, Mask, Norm, Op, Output, Pairing, Rope, SAMPLED_TOKEN, Span, Step, Weight,
    Workload,
};
use hone_weights::Tensor;

/// Two layers of attention, over matrices made for two heads of 64.
fn graph(width: usize, edit: impl Fn(&mut Attention)) -> Result<Graph, GraphError> {
    let mut g = Builder::default();
    let mut weight = |name, shape: &[usize]| {
        g.weight(&Tensor::from_f32(name, shape, &vec![0.0; shape.iter().product()]))
    };
    let (table, norm) = (weight("table", &[width, 10]), weight("norm", &[width]));
    let (inward, outward) = (weight("inward", &[width, 128]), weight("outward", &[128, width]));
    let norm = Norm { weight: norm, epsilon: 1e-6 };
    let rope = Rope::new(vec![1.0; 32], Pairing::Halves);
    let mut attention = Attention::new([2, 2, 64], rope);
    edit(&mut attention);
    let x = g.embed(table, 1.0);
    for _ in 0..2 {
        let qkv = g.project(x, norm, [inward; 3]);
        let mixed = g.attend(qkv, attention.clone());
        g.add_projection(x, mixed, outward);
    }
    g.logits(x, LmHead { norm: Some(norm), weight: table, cap: None });
    g.finish()
}

#[test]
fn layers_share_buffers_and_unread_rows_stop_at_the_last_mixer() {
    let graph = graph(32, |_| {}).unwrap();
    assert_eq!(graph.buffer_widths(), [32, 128, 128, 128, 128]);
    let [.., Op::Attend { cache: 1, .. }, Op::KeepOutputRows { values }, _, _] = graph.ops() else {
        panic!("{:?}", graph.ops())
    };
    assert!(values.iter().map(|value| value.width).eq([128, 32]));
}

#[test]
fn attention_costs_what_its_mask_lets_it_see() {
    let operations = |edit: fn(&mut Attention)| {
        let (graph, work) =
            (graph(32, edit).unwrap(), Workload { sequences: 1, rows_each: 9, depth: 0 });
        graph.cost(&graph.ops()[2], work, CacheFormat::F16).operations / (4.0 * 128.0)
    };
    assert_eq!(operations(|_| {}), 45.0);
    assert_eq!(operations(|it| it.mask = Mask::Bidirectional), 81.0);
}

#[test]
fn a_bias_must_fit_its_matrix_and_costs_an_addition() {
    let with_bias = |len: usize| {
        let mut g = Builder::default();
        let [table, norm, bias] = [("table", &[32, 10][..]), ("norm", &[32]), ("bias", &[len])]
            .map(|(name, shape)| {
                g.weight(&Tensor::from_f32(name, shape, &vec![0.0; shape.iter().product()]))
            });
        g.bias(table, bias);
        let x = g.embed(table, 1.0);
        g.logits(
            x,
            LmHead { norm: Some(Norm { weight: norm, epsilon: 1e-6 }), weight: table, cap: None },
        );
        g.finish()
    };
    assert!(with_bias(32).unwrap_err().to_string().contains("bias has shape [32], not [10]"));
    let (graph, work) = (with_bias(10).unwrap(), Workload { sequences: 1, rows_each: 1, depth: 0 });
    let cost = graph.cost(graph.ops().last().unwrap(), work, CacheFormat::F16);
    assert_eq!((cost.bytes, cost.operations), (4.0 * 330.0, 650.0));
}

#[test]
fn the_builder_names_what_kernels_cannot_run() {
    let refuses = |width, edit: fn(&mut Attention), cause: &str| {
        let message = graph(width, edit).unwrap_err().to_string();
        assert_eq!(message.matches(cause).count(), 1, "{message}");
    };
    refuses(48, |_| {}, "tensor table has rows of 48, which is not a multiple of 32");
    refuses(32, |it| it.kv_heads = 0, "2 heads cannot share 0 key heads");
    refuses(32, |it| it.heads = 3, "3 heads cannot share 2 key heads");
    refuses(32, |it| it.heads = usize::MAX - 1, "inward gives 128 values");
    refuses(32, |it| it.head_size = 96, "heads of 96 are not supported");
    refuses(32, |it| it.gated = true, "inward gives 128 values, but the heads need 256");
    refuses(32, |it| it.rope.frequencies.push(1.0), "66 elements cannot be rotated");
    refuses(32, |it| it.rope.axes[3] = 3, "one of three axes");
    refuses(32, |it| it.value_size = 128, "inward gives 128 values, but the heads need 256");
    refuses(32, |it| it.value_size = 72, "heads of 72 are not supported");
    refuses(32, |it| it.sinks = Some(Weight(1)), "tensor norm has shape [32], not [2]");
    refuses(32, |it| it.window = Some(1), "two tokens or more");
}

#[test]
fn a_step_that_breaks_a_rule_is_refused() {
    fn outputs(rows: impl IntoIterator<Item = usize>) -> Vec<Output> {
        rows.into_iter().map(|row| Output { row, ..Output::default() }).collect()
    }
    let graph = graph(32, |_| {}).unwrap();
    let check = |edit: fn(&mut Span)| {
        let mut span =
            Span { position: 28, tokens: vec![9; 100], pages: vec![4, 2], ..Span::default() };
        let other =
            Span { slot: 1, tokens: vec![SAMPLED_TOKEN], pages: vec![0], ..Span::default() };
        edit(&mut span);
        Step::decode(vec![span, other]).check(&graph, 101)
    };
    let refuses = |edit, cause: &str| assert!(check(edit).unwrap_err().contains(cause), "{cause}");
    assert_eq!(
        check(|it| (it.drafts, it.snapshots, it.outputs) = (2, vec![0, 97], outputs([0, 99]))),
        Ok(())
    );
    refuses(|it| it.tokens.push(0), "too many");
    refuses(|it| it.tokens.clear(), "no row that is not a draft");
    refuses(|it| it.slot = 1, "used twice");
    refuses(|it| it.tokens[3] = 10, "out of range");
    refuses(|it| it.tokens[1] = SAMPLED_TOKEN, "out of range");
    refuses(|it| it.position += 1, "a page is missing");
    refuses(|it| it.drafts = MAX_DRAFTS + 1, "too many drafts");
    refuses(|it| it.accepted_drafts = MAX_DRAFTS + 1, "too many drafts");
    refuses(|it| it.outputs = outputs(0..=MAX_OUTPUTS), "too many outputs");
    refuses(|it| it.outputs = outputs([2, 2]), "out of order");
    refuses(|it| it.outputs = outputs([100]), "out of order or range");
    refuses(|it| (it.drafts, it.snapshots) = (2, vec![98]), "snapshot");
    assert_eq!(check(|it| (it.tokens[7], it.embeddings) = (EMBEDDED_TOKEN, vec![0.0; 32])), Ok(()));
    refuses(|it| it.embeddings = vec![0.0; 32], "embeddings do not fit");
    refuses(|it| it.tokens[7] = EMBEDDED_TOKEN, "embeddings do not fit");
    refuses(|it| it.rope_positions = vec![[0; 3]; 99], "no rotary position");
    assert_eq!(check(|it| it.bidirectional = vec![28..30, 30..128]), Ok(()));
    refuses(|it| it.bidirectional = vec![27..30, 40..50], "bidirectional");
    refuses(|it| it.bidirectional = vec![30..41, 40..50], "bidirectional");
    refuses(|it| it.bidirectional = vec![30..40, 120..129], "bidirectional");
    let step = Step { entry: Entry::DRAFT, ..Step::default() };
    assert!(step.check(&graph, 101).unwrap_err().contains("lacks the entry"));
    assert!(Step::default().check(&graph, 101).is_err());
}
