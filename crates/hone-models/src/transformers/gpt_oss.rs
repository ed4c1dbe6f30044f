//! gpt-oss's folders keep their experts' matrices in MXFP4 or else transposed, and the gate's
//! outputs in turn with those that it gates.

use hone_weights::Tensor;

/// The tensors as other families store them. One of the wrong shape stays, and is reported.
pub fn plain_experts(stored: &[Tensor]) -> Vec<Tensor> {
    let plain = |tensor: &Tensor| plain(tensor, stored).unwrap_or_else(|| vec![tensor.clone()]);
    stored.iter().flat_map(plain).collect()
}

fn plain(tensor: &Tensor, stored: &[Tensor]) -> Option<Vec<Tensor>> {
    let (layer, part) = tensor.name().split_once(".experts.")?;
    let name = |part: &str, suffix: &str| format!("{layer}.experts.{part}_proj.{suffix}");
    let halves = ["gate", "up"].into_iter().enumerate();
    let unpacked = |part, first, step| {
        let scales = tensor.name().replace("_blocks", "_scales");
        let scales = stored.iter().find(|it| it.name() == scales)?;
        Some(Tensor::from_mxfp4(tensor, scales, first, step)?.renamed(&name(part, "weight")))
    };
    match (part, tensor.shape()) {
        ("down_proj_scales" | "gate_up_proj_scales", _) => Some(Vec::new()),
        ("down_proj_blocks", _) => unpacked("down", 0, 1).map(|it| vec![it]),
        ("gate_up_proj_blocks", _) => {
            halves.map(|(first, part)| unpacked(part, first, 2)).collect()
        }
        ("down_proj", _) => tensor.transposed(&name("down", "weight"), 0, 1).map(|it| vec![it]),
        ("down_proj_bias", _) => Some(vec![tensor.clone().renamed(&name("down", "bias"))]),
        ("gate_up_proj", _) => {
            halves.map(|(first, part)| tensor.transposed(&name(part, "weight"), first, 2)).collect()
        }
        ("gate_up_proj_bias", &[both, experts]) if both.is_multiple_of(2) => {
            let half = |(first, part)| {
                let values = Vec::from_iter(tensor.to_f32().into_iter().skip(first).step_by(2));
                Tensor::from_f32(&name(part, "bias"), &[both / 2, experts], &values)
            };
            Some(halves.map(half).collect())
        }
        _ => None,
    }
}
