//! A kernel's parameters. A setting is one value for each of them.

#[derive(Clone, Debug)]
pub struct Parameter {
    pub name: &'static str,
    pub default: u32,
    /// Its value in a second starting point, for a gain that no single change leads to.
    pub alternative: u32,
    /// The default and the alternative are among them.
    pub values: Vec<u32>,
}

impl Parameter {
    pub fn new(name: &'static str, default: usize, others: &[usize]) -> Self {
        let mut values: Vec<u32> = others.iter().chain([&default]).map(|&it| it as u32).collect();
        values.sort_unstable();
        values.dedup();
        Self { name, default: default as u32, alternative: default as u32, values }
    }

    /// The setting with each other value of this parameter, which is its number `place`.
    pub fn variations(&self, setting: &[u32], place: usize) -> Vec<Vec<u32>> {
        let others = self.values.iter().filter(|&&value| value != setting[place]);
        others.map(|&value| [&setting[..place], &[value], &setting[place + 1..]].concat()).collect()
    }
}

pub fn defaults(parameters: &[Parameter]) -> Vec<u32> {
    parameters.iter().map(|it| it.default).collect()
}

/// The second starting point.
pub fn alternative(parameters: &[Parameter]) -> Vec<u32> {
    parameters.iter().map(|it| it.alternative).collect()
}

/// The defaults, then each other value of each parameter, then the second starting point.
pub fn candidates(parameters: &[Parameter]) -> Vec<Vec<u32>> {
    let (mut all, second) = (vec![defaults(parameters)], alternative(parameters));
    for (place, parameter) in parameters.iter().enumerate() {
        all.extend(parameter.variations(&all[0], place));
    }
    all.extend((!all.contains(&second)).then_some(second));
    all
}
