//! The threads that share out tasks.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use hone_cpu::ThreadPool;

#[test]
fn every_task_runs_once() {
    let mut pool = ThreadPool::new(5).unwrap();
    for round in 0..2000 {
        let counts: Vec<_> = (0..round % 37).map(|_| AtomicUsize::new(0)).collect();
        pool.run(1 + round % 6, counts.len(), &|task, _| {
            counts[task].fetch_add(1, Relaxed);
        });
        assert!(counts.iter().all(|count| count.load(Relaxed) == 1), "round {round}");
    }
}

#[test]
fn a_panic_reaches_the_caller_and_spares_the_pool() {
    let mut pool = ThreadPool::new(3).unwrap();
    let failing = AssertUnwindSafe(|| pool.run(3, 64, &|task, _| assert_ne!(task, 50)));
    assert!(catch_unwind(failing).is_err());
    let sum = AtomicUsize::new(0);
    pool.run(3, 64, &|task, _| {
        sum.fetch_add(task, Relaxed);
    });
    assert_eq!(sum.into_inner(), 63 * 64 / 2);
}

#[cfg(target_os = "linux")]
#[test]
fn efficiency_cores_are_told_from_performance_cores() {
    let count = |name: &str, files: Vec<(String, String)>| {
        let devices = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("cores").join(name);
        for (path, text) in files {
            std::fs::create_dir_all(devices.join(&path).parent().unwrap()).unwrap();
            std::fs::write(devices.join(path), text + "\n").unwrap();
        }
        hone_cpu::linux_performance_threads(&devices)
    };
    let capacities = |list: &[u32]| {
        let file = |(cpu, it): (usize, &u32)| {
            (format!("system/cpu/cpu{cpu}/cpu_capacity"), it.to_string())
        };
        Vec::from_iter(list.iter().enumerate().map(file))
    };
    assert_eq!(count("intel", vec![("cpu_core/cpus".into(), "0-11,14".into())]), Some(13));
    assert_eq!(count("arm", capacities(&[718, 997, 731, 1017, 1024])), Some(3));
    assert_eq!(count("alike", capacities(&[1024; 4])), Some(4));
    assert_eq!(count("untold", Vec::new()), None);
}
