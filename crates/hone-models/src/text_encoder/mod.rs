//! Models that turn a whole text into a vector, or a query and a document into a score.

mod classifier;

use std::collections::BTreeMap;
use std::path::Path;

use hone_graph::{Entry, Graph, MAX_ENCODER_ROWS, Pooling, Span};
use hone_weights::{Gguf, Tensor};

use self::classifier::Classifier;
use crate::builder::ModelBuilder;
use crate::families::{ENCODER_FAMILIES, ENCODER_ONLY};
use crate::family::{POSITION_AXIS, TOKEN_TYPE_AXIS};
use crate::keys::{Keys, MAX_CONTEXT, NORMALIZES, USUAL_LENGTH, pooling_type};
use crate::{ModelError, Purpose, Reason, transformers, unknown_keys};

#[derive(Clone, Debug)]
pub struct TextEncoder {
    /// It returns one pooled row for each span, and has room for the longest text.
    pub graph: Graph,
    pub architecture: &'static str,
    pub layers: usize,
    /// In tokens: the texts that its makers mean it for, and the longest that it can take.
    pub usual_length: usize,
    pub longest: usize,
    /// Whether its vectors have a length of one.
    pub normalizes: bool,
    classifier: Option<Classifier>,
    has_token_types: bool,
}

impl TextEncoder {
    pub fn open(path: &Path) -> Result<Self, ModelError> {
        if !path.is_dir() {
            return Self::from_gguf(path, Gguf::open(path)?);
        }
        Self::new(transformers::open_encoder(path)?, true).map_err(|reason| reason.at(path))
    }

    /// An encoder of parts that are at hand. `path` only names it in errors.
    pub fn from_gguf(path: &Path, gguf: Gguf) -> Result<Self, ModelError> {
        Self::new(gguf, false).map_err(|reason| reason.at(path))
    }

    fn new(gguf: Gguf, is_folder: bool) -> Result<Self, Reason> {
        let (purpose, Gguf { metadata, tensors }) = (Purpose::of_gguf(&gguf), gguf);
        let name = metadata.string("general.architecture").unwrap_or_default();
        let family = ENCODER_FAMILIES.into_iter().find(|family| family.name == name);
        let family = family.ok_or_else(|| Reason::EncoderArchitecture(name.into()))?;
        if !is_folder {
            unknown_keys::check(&metadata, name)?;
        }
        let keys = Keys::new(&metadata, name);
        let tensors: BTreeMap<String, Tensor> =
            tensors.into_iter().map(|it| (it.name().to_owned(), it)).collect();
        let rows = |table: &str| tensors.get(table).map(Tensor::rows);
        let longest = keys.count("context_length", 1..=MAX_CONTEXT)?.min(MAX_ENCODER_ROWS);
        let longest = longest.min(rows("position_embd.weight").unwrap_or(longest));
        let usual_length = keys.optional_count(USUAL_LENGTH, 1..=usize::MAX)?.unwrap_or(longest);

        let mut g = ModelBuilder::encoder(&tensors, keys, is_folder, longest)?;
        let x = (family.describe)(&mut g)?;
        g.enter(None);
        let is_bert = ENCODER_ONLY.contains(&name);
        let (pooling, classifier) = match purpose {
            Purpose::Reranking if is_bert => {
                (Pooling::First, Some(Classifier::with_pooler(&mut g, x.width)?))
            }
            Purpose::Reranking => (Pooling::Last, Some(Classifier::yes_or_no(&mut g, x.width)?)),
            _ => (pooling(keys)?, None),
        };
        g.output(x, pooling);
        Ok(Self {
            layers: g.layers()?.len(),
            graph: g.finish()?,
            architecture: family.name,
            usual_length: usual_length.min(longest),
            longest,
            normalizes: classifier.is_none() && keys.optional_count(NORMALIZES, 0..=1)? != Some(0),
            classifier,
            has_token_types: rows("token_types.weight") > Some(1),
        })
    }

    pub fn purpose(&self) -> Purpose {
        if self.classifier.is_some() { Purpose::Reranking } else { Purpose::Embedding }
    }

    /// Of a pooled row.
    pub fn width(&self) -> usize {
        self.graph.output_width(Entry::DECODE)
    }

    pub fn pooling(&self) -> Pooling {
        self.graph.output(Entry::DECODE).expect("an encoder has an output").1
    }

    /// Of a pair, the second text starts at `second_text`.
    pub fn span(&self, tokens: Vec<u32>, second_text: Option<usize>) -> Span {
        let second_text = second_text.filter(|_| self.has_token_types).unwrap_or(usize::MAX);
        let rope_positions = (0..tokens.len()).map(|row| positions(row, row >= second_text));
        Span { rope_positions: rope_positions.collect(), ..Span::of_tokens(tokens) }
    }

    /// Turns a pooled row into the embedding, of which only the first `dimensions` are wanted, or
    /// into one number: the logit of the document being relevant.
    pub fn finish(&self, pooled: &[f32], dimensions: Option<usize>) -> Vec<f32> {
        if let Some(classifier) = &self.classifier {
            return vec![classifier.logit(pooled)];
        }
        let kept = &pooled[..dimensions.map_or(pooled.len(), |it| it.min(pooled.len()))];
        let length = || kept.iter().map(|&it| f64::from(it).powi(2)).sum::<f64>().sqrt();
        let factor = if self.normalizes { length().max(1e-12).recip() as f32 } else { 1.0 };
        kept.iter().map(|value| value * factor).collect()
    }
}

fn positions(row: usize, is_second_text: bool) -> [u32; 3] {
    let mut positions = [0; 3];
    (positions[POSITION_AXIS], positions[TOKEN_TYPE_AXIS]) = (row as u32, is_second_text.into());
    positions
}

fn pooling(keys: Keys) -> Result<Pooling, Reason> {
    Ok(match keys.count("pooling_type", 1..=pooling_type::LAST as usize)? as i64 {
        pooling_type::MEAN => Pooling::Mean,
        pooling_type::FIRST => Pooling::First,
        _ => Pooling::Last,
    })
}
