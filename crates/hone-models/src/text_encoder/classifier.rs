//! A reranker's head. It takes one row of each text, so the host runs it.

use hone_graph::GraphError;

use crate::Reason;
use crate::builder::ModelBuilder;

#[derive(Clone, Debug)]
pub struct Classifier {
    /// BERT's, which a tanh follows.
    pooler: Option<Dense>,
    /// Gives one logit, or those of "yes" and "no".
    output: Dense,
}

#[derive(Clone, Debug)]
struct Dense {
    /// Input by input, so that the sums over all outputs vectorise.
    weights: Vec<f32>,
    bias: Vec<f32>,
}

impl Classifier {
    pub fn with_pooler(g: &mut ModelBuilder, width: usize) -> Result<Self, Reason> {
        if !g.has("cls.weight") {
            return Err(Reason::NoPooler);
        }
        let pooler = Dense::read(g, "cls", width, &[width])?;
        Ok(Self { pooler: Some(pooler), output: Dense::read(g, "cls.output", width, &[1])? })
    }

    pub fn yes_or_no(g: &mut ModelBuilder, width: usize) -> Result<Self, Reason> {
        Ok(Self { pooler: None, output: Dense::read(g, "cls.output", width, &[1, 2])? })
    }

    pub fn logit(&self, pooled: &[f32]) -> f32 {
        let hidden = match &self.pooler {
            Some(pooler) => pooler.apply(pooled).into_iter().map(f32::tanh).collect(),
            None => pooled.to_vec(),
        };
        let logits = self.output.apply(&hidden);
        logits[0] - logits.get(1).unwrap_or(&0.0)
    }
}

impl Dense {
    /// `heights` are the numbers of outputs that it may have.
    fn read(
        g: &mut ModelBuilder,
        name: &str,
        width: usize,
        heights: &[usize],
    ) -> Result<Self, Reason> {
        let problem = |text: String| Reason::from(GraphError::new(text));
        let matrix = g.host_tensor(&format!("{name}.weight"));
        let matrix = matrix.ok_or_else(|| problem(format!("tensor {name}.weight is missing")))?;
        let height = matrix.rows();
        if matrix.columns() != width {
            return Err(problem(format!("tensor {name}.weight must have rows of {width}")));
        }
        if !heights.contains(&height) {
            return Err(Reason::Unsupported(format!("a classifier with {height} outputs")));
        }
        let bias = match g.host_tensor(&format!("{name}.bias")) {
            None => vec![0.0; height],
            Some(bias) if bias.rows() * bias.columns() == height => bias.to_f32(),
            Some(_) => return Err(problem(format!("tensor {name}.bias must hold {height}"))),
        };
        let by_output = matrix.to_f32();
        let weights = (0..by_output.len()).map(|at| by_output[at % height * width + at / height]);
        Ok(Self { weights: weights.collect(), bias })
    }

    fn apply(&self, input: &[f32]) -> Vec<f32> {
        let mut sums = self.bias.clone();
        for (weights, value) in self.weights.chunks(sums.len()).zip(input) {
            sums.iter_mut().zip(weights).for_each(|(sum, weight)| *sum += weight * value);
        }
        sums
    }
}
