//! A step's results as the host receives them: a token for each output, and then the wanted rows.

use hone_graph::{MAX_OUTPUTS, Pooling, RowOutput, Step};

use crate::model::Model;
use crate::scratch::Address;

const NO_TOKEN: u32 = u32::MAX;

/// Words to copy from the GPU, and their place among the results.
pub struct Transfer {
    pub from: Address,
    pub to: usize,
    pub len: usize,
}

pub fn tokens(model: &Model) -> Transfer {
    Transfer { from: model.activations.output_tokens, to: 0, len: MAX_OUTPUTS }
}

/// Each output's logits and hidden state, where it asked for them; or an encoder's rows.
pub fn rows<'a>(model: &'a Model, step: &'a Step) -> impl Iterator<Item = Transfer> + 'a {
    let (Model { graph, activations, .. }, mut end) = (model, MAX_OUTPUTS);
    let rows = step.outputs().enumerate().flat_map(|(index, (_, output, _))| {
        let logits = (activations.logits, graph.vocabulary(), output.logits);
        let hidden = (activations.hidden_states, graph.hidden_width(step.entry), output.hidden);
        [logits, hidden]
            .into_iter()
            .filter(|it| it.2)
            .map(move |(array, len, _)| (array, index, len))
    });
    let encoded = graph.output(step.entry).map(|(value, pooling)| match pooling {
        Pooling::None => (model.address(value), 0, step.rows() * value.width),
        _ => (activations.hidden_states, 0, step.spans.len() * value.width),
    });
    rows.chain(encoded).map(move |(array, index, len)| {
        end += len;
        Transfer { from: array + index * len * activations.float_size, to: end - len, len }
    })
}

/// In words.
pub fn len(model: &Model, step: &Step) -> usize {
    MAX_OUTPUTS + rows(model, step).map(|copy| copy.len).sum::<usize>()
}

/// The rows of outputs, and an encoder's values.
pub fn parse(model: &Model, step: &Step, words: &[u32]) -> (Vec<RowOutput>, Vec<f32>) {
    let mut copies = rows(model, step);
    let mut floats = |is_wanted: bool| match is_wanted.then(|| copies.next()).flatten() {
        Some(Transfer { to, len, .. }) => bytemuck::cast_slice(&words[to..][..len]).to_vec(),
        None => Vec::new(),
    };
    let rows = step.outputs().zip(words).map(|((_, wanted, _), &token)| RowOutput {
        token: Some(token).filter(|&it| wanted.sampling.is_some() && it != NO_TOKEN),
        logits: floats(wanted.logits),
        hidden: floats(wanted.hidden),
    });
    (rows.collect(), floats(model.graph.is_encoder()))
}
