//! Drafting a token in each step, from the hidden state of the step before: MTP and Gemma's
//! assistant.

use hone_graph::{Device, DeviceError, Drafting, Entry, Output, Span, Step};

use super::proposal::{Proposal, Proposed, unbroken};

pub fn propose(
    drafting: &Drafting,
    device: &mut dyn Device,
    proposals: &[Proposal],
    count: usize,
) -> Result<Vec<Proposed>, DeviceError> {
    let mut all = vec![Proposed::default(); proposals.len()];
    let mut hidden = Vec::from_iter(proposals.iter().map(|it| it.hidden.clone()));
    for round in 0..count {
        let going = unbroken(&all, round);
        if going.is_empty() {
            break;
        }
        let span = |&at: &usize| span(drafting, &proposals[at], &all[at], &hidden[at]);
        let step = Step { entry: Entry::DRAFT, spans: going.iter().map(span).collect() };
        for (at, row) in going.into_iter().zip(device.run(step)?.rows) {
            hidden[at] = row.hidden;
            if let Some(token) = row.token {
                all[at].push(token, row.logits);
            }
        }
    }
    Ok(all)
}

fn span(drafting: &Drafting, proposal: &Proposal, proposed: &Proposed, hidden: &[f32]) -> Span {
    let (round, token) = (proposed.tokens.len(), vec![proposal.last_token(proposed)]);
    let (span, embeddings) = match *drafting {
        Drafting::Assistant { model_width, own_width } => {
            let mut both = vec![0.0; model_width + own_width];
            both[if round == 0 { 0 } else { model_width }..][..hidden.len()]
                .copy_from_slice(hidden);
            (proposal.span(proposal.position - 1, 0, token), both)
        }
        _ => (proposal.span(proposal.position + round, round, token), hidden.to_vec()),
    };
    let outputs = vec![Output { hidden: true, ..proposal.sampled(0, round, &proposed.tokens) }];
    Span { outputs, embeddings, noise_position: Some(proposal.position + round), ..span }
}
