//! Drafting a block of tokens in one step: DFlash, and with a bias from each token on the next,
//! DSpark and DFlash2.

use hone_graph::{Block, BlockBias, Device, DeviceError, Entry, Output, RowOutput, Span, Step};

use super::proposal::{Proposal, Proposed, unbroken};
use super::selector;

pub fn propose(
    block: &Block,
    device: &mut dyn Device,
    proposals: &[Proposal],
    count: usize,
) -> Result<Vec<Proposed>, DeviceError> {
    let spans = proposals.iter().map(|it| span(block, it, count)).collect();
    let mut rows = device.run(Step { entry: Entry::DRAFT, spans })?.rows;
    if let BlockBias::Selector(it) = &block.bias {
        selector::project(it, &mut rows);
    }
    let mut all = vec![Proposed::default(); proposals.len()];
    for round in 0..count {
        let going = unbroken(&all, round);
        let mut biases = match block.bias {
            BlockBias::Markov if !going.is_empty() => markov(device, proposals, &all, &going)?,
            _ => Vec::new(),
        }
        .into_iter();
        for at in going {
            let (proposal, proposed) = (&proposals[at], &mut all[at]);
            let RowOutput { token, mut logits, hidden } =
                std::mem::take(&mut rows[at * count + round]);
            match &block.bias {
                BlockBias::None => {
                    if let Some(token) = token {
                        proposed.push(token, logits);
                    }
                    continue;
                }
                BlockBias::Markov => {
                    let bias = biases.next().expect("one for each span").logits;
                    logits.iter_mut().zip(bias).for_each(|(logit, bias)| *logit += bias);
                }
                BlockBias::Selector(it) => {
                    selector::rescore(it, &mut logits, &hidden, proposal.last_token(proposed));
                }
            }
            proposal.choose(proposed, logits);
        }
    }
    Ok(all)
}

/// The whole block runs, as in training, but only `count` rows pass the head.
fn span(block: &Block, proposal: &Proposal, count: usize) -> Span {
    let mut tokens = vec![block.mask_token; block.rows];
    tokens[0] = proposal.token;
    let output = |number: usize| match (block.first_row + number, &block.bias) {
        (row, BlockBias::None) => proposal.sampled(row, number, &[]),
        (row, bias) => {
            let hidden = matches!(bias, BlockBias::Selector(_));
            Output { row, sampling: None, logits: true, hidden }
        }
    };
    Span {
        outputs: (0..count).map(output).collect(),
        noise_position: Some(proposal.position - block.first_row),
        ..proposal.span(proposal.position, 0, tokens)
    }
}

fn markov(
    device: &mut dyn Device,
    proposals: &[Proposal],
    all: &[Proposed],
    going: &[usize],
) -> Result<Vec<RowOutput>, DeviceError> {
    let span = |&at: &usize| {
        let (proposal, outputs) =
            (&proposals[at], vec![Output { logits: true, ..Output::default() }]);
        Span { outputs, ..proposal.span(proposal.position, 0, vec![proposal.last_token(&all[at])]) }
    };
    Ok(device.run(Step { entry: Entry::MARKOV, spans: going.iter().map(span).collect() })?.rows)
}
