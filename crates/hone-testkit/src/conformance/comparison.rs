//! Playing a script on a device and on the reference, and comparing what comes out.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex, OnceLock};

use hone_graph::reference::Reference;

use super::driver::{self, Driver, Observed};
use super::{Load, Trial};
use crate::relative_error;

impl Trial<'_> {
    pub fn check(&self, load: Load, script: impl Fn(&mut Driver)) {
        let device = load(self.graph.clone(), self.format);
        let max_rows = device.max_rows().min(driver::MOST_ROWS);
        let play = |device| {
            let mut driver = Driver::new(device, self, max_rows);
            script(&mut driver);
            driver.seen
        };
        let kept = kept_results(format!("{} in steps of {max_rows}", self.name));
        let expected =
            kept.get_or_init(|| play(Box::new(Reference::new(self.graph.clone(), self.format))));
        let actual = play(device);

        assert!(!expected.is_empty() && actual.len() == expected.len(), "{}", self.name);
        let mut first_seen = HashMap::new();
        for (actual, expected) in actual.iter().zip(expected) {
            self.compare(actual, expected, "the reference");
            let first: &Observed = first_seen.entry(actual.subject).or_insert(actual);
            self.compare(actual, first, &first.place);
        }
    }

    fn compare(&self, actual: &Observed, expected: &Observed, other: &str) {
        let Self { name, tolerance, .. } = self;
        let (place, lengths) = (&actual.place, [actual.values.len(), expected.values.len()]);
        assert_eq!(lengths[0], lengths[1], "{name}: wrong length of {place}");
        let error = relative_error(&actual.values, &expected.values);
        assert!(
            error <= *tolerance,
            "{name}: {place} is off by {error:.4} (limit {tolerance}) from {other}"
        );
    }
}

fn kept_results(name: String) -> Arc<OnceLock<Vec<Observed>>> {
    type Kept = HashMap<String, Arc<OnceLock<Vec<Observed>>>>;
    static KEPT: LazyLock<Mutex<Kept>> = LazyLock::new(Mutex::default);
    KEPT.lock().expect("nothing panics under this lock").entry(name).or_default().clone()
}
