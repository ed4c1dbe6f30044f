//! Finds stop strings in text that arrives in pieces.

/// Holds back text that may turn out to begin a stop string.
#[derive(Debug)]
pub(crate) struct StopStrings {
    stops: Vec<String>,
    held: String,
}

impl StopStrings {
    pub fn new(stops: &[String]) -> Self {
        let stops = stops.iter().filter(|stop| !stop.is_empty()).cloned().collect();
        Self { stops, held: String::new() }
    }

    /// The text that can go out, and the stop string that followed it. Of several, the one that
    /// ends first counts, so that the result does not depend on how the text was split.
    pub fn push(&mut self, text: &str) -> (String, Option<String>) {
        self.held.push_str(text);
        let found = self.stops.iter().filter_map(|stop| Some((self.held.find(stop)?, stop)));
        if let Some((start, stop)) = found.min_by_key(|&(start, stop)| (start + stop.len(), start))
        {
            self.held.truncate(start);
            return (std::mem::take(&mut self.held), Some(stop.clone()));
        }
        let kept = self.stops.iter().map(|stop| overlap(&self.held, stop)).max().unwrap_or(0);
        (self.held.drain(..self.held.len() - kept).collect(), None)
    }

    pub fn flush(&mut self) -> String {
        std::mem::take(&mut self.held)
    }
}

/// The length of the longest end of `text` that is a proper beginning of `marker`.
pub(crate) fn overlap(text: &str, marker: &str) -> usize {
    let mut lengths = (1..marker.len().min(text.len() + 1)).rev();
    lengths.find(|&length| text.as_bytes().ends_with(&marker.as_bytes()[..length])).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stop_strings_cut_alike_for_every_split() {
        let mut random = fastrand::Rng::with_seed(2);
        let mut word = |length| -> String {
            (0..length).map(|_| random.choice(['a', 'b', 'é']).unwrap()).collect()
        };
        for round in 0..2000 {
            let (stops, text) = ([word(2 + round % 3), word(5)], word(14));
            let run = |size: usize| {
                let (mut cutter, mut out) = (StopStrings::new(&stops), String::new());
                for chunk in text.chars().collect::<Vec<_>>().chunks(size) {
                    let (sent, stop) = cutter.push(&String::from_iter(chunk));
                    out += &sent;
                    if stop.is_some() {
                        return (out, stop);
                    }
                }
                (out + &cutter.flush(), None)
            };
            let (out, stop) = run(14);
            assert!(stops.iter().all(|stop| !out.contains(stop)));
            assert!(stop.as_ref().map_or(out == text, |stop| text[out.len()..].starts_with(stop)));
            assert_eq!(run(1 + round % 4), (out, stop));
        }
    }
}
