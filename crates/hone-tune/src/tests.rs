//! The tuner on a simulated device, in simulated time.

use std::cell::Cell;
use std::fs;
use std::rc::Rc;
use std::time::{Duration, Instant};

use tempfile::TempDir;

use crate::*;

const DEFAULT: [u32; 2] = [4, 1];
const BEST: [u32; 2] = [8, 2];

struct Chip {
    time: Rc<Cell<Duration>>,
    random: fastrand::Rng,
    /// The seconds of each kernel with its defaults.
    sizes: Vec<f64>,
    /// A setting's time as a share of the default's.
    landscape: fn(&[u32]) -> f64,
    alternative: [u32; 2],
    noise: f64,
    disturbance: f64,
    /// What a setting other than the two starting points adds to whole steps only.
    hidden_cost: f64,
    applied: Vec<Vec<u32>>,
    timings: Vec<(usize, Vec<u32>)>,
    folder: TempDir,
}

/// A tile of 16 is the fastest but wrong, and one of 32 cannot run.
fn hilly(setting: &[u32]) -> f64 {
    let tile = [2.0, 1.0, 0.8, 0.5, f64::INFINITY][setting[0].ilog2() as usize - 1];
    tile * [1.0, 0.85, 1.6][setting[1] as usize - 1]
}

impl Chip {
    fn new(sizes: &[f64]) -> Self {
        Self {
            time: Rc::default(),
            random: fastrand::Rng::with_seed(3),
            sizes: sizes.to_vec(),
            landscape: hilly,
            alternative: DEFAULT,
            noise: 0.04,
            disturbance: 0.0,
            hidden_cost: 1.0,
            applied: vec![DEFAULT.to_vec(); sizes.len()],
            timings: Vec::new(),
            folder: tempfile::tempdir().unwrap(),
        }
    }

    fn spend(&mut self, seconds: f64) -> Duration {
        let time = Duration::from_secs_f64(seconds * (1.0 + self.noise * self.random.f64()));
        self.time.set(self.time.get() + time);
        time
    }

    fn with_tuner<R>(&mut self, run: impl FnOnce(Tuner<Self>) -> R) -> R {
        self.applied.fill(DEFAULT.to_vec());
        let (start, time) = (Instant::now(), Rc::clone(&self.time));
        let mut time_step = |chip: &mut Self, _| {
            let starts = [DEFAULT, chip.alternative];
            let cost = |it: &Vec<u32>| {
                if starts.contains(&[it[0], it[1]]) { 1.0 } else { chip.hidden_cost }
            };
            let calls = chip.applied.iter().zip(&chip.sizes);
            let seconds = calls.map(|(it, size)| size * (chip.landscape)(it) * cost(it)).sum();
            Some(chip.spend(seconds))
        };
        run(Tuner {
            store: &Store::new(self.folder.path().join("tuning")),
            device: self,
            budget: budget_for(usize::MAX),
            time_step: &mut time_step,
            progress: &mut |progress| assert!(progress.done <= progress.total),
            clock: &|| start + time.get(),
        })
    }

    fn start(&mut self) -> Option<Report> {
        self.with_tuner(|tuner| tuner.tune_new())
    }
}

impl Tunable for Chip {
    fn identity(&self) -> String {
        "chip".into()
    }

    fn kernels(&self) -> Vec<Kernel> {
        let kernel = |index| Kernel {
            name: format!("kernel {index}"),
            phase: Phase::Decode,
            parameters: vec![
                Parameter {
                    name: "tile",
                    default: DEFAULT[0],
                    alternative: self.alternative[0],
                    values: vec![2, 4, 8, 16, 32],
                },
                Parameter {
                    name: "splits",
                    default: DEFAULT[1],
                    alternative: self.alternative[1],
                    values: vec![1, 2, 3],
                },
            ],
            calls: 1,
            bytes: 340.0,
            operations: 1.0,
        };
        (0..self.sizes.len()).map(kernel).collect()
    }

    fn measure_limits(&mut self) -> Limits {
        Limits { bytes_per_second: 1e6, operations_per_second: 1e9 }
    }

    fn verify(&mut self, _: usize, setting: &[u32]) -> bool {
        setting[0] < 16
    }

    fn time(&mut self, kernel: usize, setting: &[u32]) -> Option<Duration> {
        self.timings.push((kernel, setting.to_vec()));
        let seconds = self.sizes[kernel] * (self.landscape)(setting);
        let time = if seconds.is_finite() { self.spend(seconds) } else { Duration::MAX };
        (self.random.f64() >= self.disturbance).then_some(time)
    }

    fn apply(&mut self, kernel: usize, setting: &[u32]) {
        self.applied[kernel] = setting.to_vec();
    }
}

#[test]
fn the_fastest_correct_setting_wins_and_a_second_start_tunes_nothing() {
    let mut chip = Chip { disturbance: 0.3, ..Chip::new(&[0.001, 0.002]) };
    let report = chip.start().unwrap();
    assert_eq!(chip.applied, [BEST; 2]);
    assert!((report.steps[0].ratio - 0.68).abs() < 0.03);
    assert!((report.kernels[0].share_of_limit(report.limits).unwrap() - 0.5).abs() < 0.03);
    let losers = chip.timings.iter().filter(|it| *it == &(0, vec![2, 1]));
    assert!(losers.count() <= 3, "a clear loser is dropped at once");
    chip.timings.clear();
    assert!(chip.start().is_none() && chip.timings.is_empty());
    assert_eq!(chip.applied, [BEST; 2]);
}

#[test]
fn another_model_tunes_only_its_new_shapes() {
    let mut chip = Chip::new(&[0.001]);
    chip.start();
    chip.sizes.push(0.001);
    chip.applied.push(Vec::new());
    assert_eq!(chip.start().unwrap().kernels.len(), 1);
    assert_eq!(chip.applied, [BEST; 2]);
}

#[test]
fn small_gains_and_noise_change_nothing() {
    let landscape = |setting: &[u32]| if setting == DEFAULT { 1.0 } else { 0.99 };
    let mut chip = Chip { landscape, ..Chip::new(&[0.001; 40]) };
    assert!(chip.start().unwrap().steps.is_empty());
    assert_eq!(chip.applied, [DEFAULT; 40]);
}

#[test]
fn a_slow_machine_ends_in_time_with_its_largest_kernel_tuned() {
    let mut sizes = [0.05; 60];
    sizes[33] = 0.2;
    for scale in [1.0, 8.0] {
        let mut chip = Chip::new(&sizes.map(|size| size * scale));
        assert!(chip.start().unwrap().elapsed < Duration::from_secs(55));
        assert!(chip.start().is_none());
    }
    let mut chip = Chip::new(&[0.02, 0.3, 0.02]);
    chip.start();
    assert_eq!(chip.applied[1], BEST);
    assert_eq!(chip.timings.iter().find(|it| it.1 != DEFAULT).unwrap().0, 1);
}

#[test]
fn settings_that_slow_a_whole_step_are_dropped() {
    let mut chip = Chip { hidden_cost: 2.0, ..Chip::new(&[0.001]) };
    let report = chip.start().unwrap();
    assert!(report.steps[0].ratio > 1.2 && report.kernels[0].setting == DEFAULT);
    assert!(chip.start().is_none());
    assert_eq!(chip.applied, [DEFAULT]);
}

#[test]
fn a_busy_machine_keeps_what_it_had_and_starts_quickly() {
    let mut chip = Chip { disturbance: 1.0, ..Chip::new(&[0.01; 9]) };
    let report = chip.start().unwrap();
    assert!(report.was_busy && report.elapsed < Duration::from_secs(1));
    assert!(chip.start().is_none());
    assert_eq!(chip.applied, [DEFAULT; 9]);
    for disturbance in [0.0, 1.0] {
        chip.disturbance = disturbance;
        chip.with_tuner(|tuner| tuner.tune_all());
    }
    assert!(chip.start().is_none());
    assert_eq!(chip.applied, [BEST; 9]);
}

#[test]
fn a_damaged_file_is_rebuilt() {
    let mut chip = Chip::new(&[0.001]);
    chip.start();
    let path =
        fs::read_dir(chip.folder.path().join("tuning")).unwrap().next().unwrap().unwrap().path();
    let sound = fs::read_to_string(&path).unwrap();
    let edits = [("\"tile\": 8", "\"tile\": 16"), ("\"version\": 1", "\"version\": 9"), ("{", "[")];
    let cuts = (0..sound.len()).step_by(23).map(|len| sound[..len].to_owned());
    for damaged in edits.map(|(from, to)| sound.replace(from, to)).into_iter().chain(cuts) {
        fs::write(&path, damaged).unwrap();
        assert!(chip.start().is_some());
        assert_eq!(fs::read_to_string(&path).unwrap(), sound);
    }
}

#[test]
fn a_second_starting_point_finds_what_no_single_change_leads_to() {
    let landscape: fn(&[u32]) -> f64 = |setting| match setting {
        _ if setting == BEST => 0.7,
        _ if setting == DEFAULT => 1.0,
        _ => 1.2,
    };
    for alternative in [DEFAULT, BEST] {
        let mut chip = Chip { landscape, alternative, ..Chip::new(&[1e-3]) };
        chip.start().unwrap();
        assert_eq!(chip.applied, [alternative]);
    }
}

#[test]
fn a_search_that_slows_whole_steps_keeps_the_second_start() {
    let mut chip = Chip { alternative: [8, 1], hidden_cost: 1.3, ..Chip::new(&[0.001, 0.001]) };
    chip.start().unwrap();
    assert_eq!(chip.applied, [[8, 1]; 2]);
}
