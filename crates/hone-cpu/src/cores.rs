//! The processor's name, and telling its performance cores from its efficiency cores.

#![allow(unsafe_code)]

use sysinfo::{CpuRefreshKind, RefreshKind, System};

pub fn chip_name() -> String {
    let names = RefreshKind::nothing().with_cpu(CpuRefreshKind::nothing());
    let system = System::new_with_specifics(names);
    system.cpus().first().map_or("unknown processor", |cpu| cpu.brand().trim()).into()
}

/// How many hardware threads are on performance cores. `None` where the system does not tell.
pub fn performance_threads() -> Option<usize> {
    count().filter(|&threads| threads > 0)
}

#[cfg(target_os = "linux")]
fn count() -> Option<usize> {
    linux_performance_threads(std::path::Path::new("/sys/devices"))
}

/// Intel lists its performance cores. On ARM each core has a capacity, which also differs a little
/// between cores of one kind.
#[cfg(target_os = "linux")]
pub fn linux_performance_threads(devices: &std::path::Path) -> Option<usize> {
    let read = |path: &str| std::fs::read_to_string(devices.join(path)).ok();
    let number = |text: &str| text.trim().parse::<usize>().ok();
    if let Some(list) = read("cpu_core/cpus") {
        let len = |range: &str| {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            Some(number(last)?.checked_sub(number(first)?)? + 1)
        };
        return list.split(',').map(len).sum();
    }
    let capacity = |cpu: usize| number(&read(&format!("system/cpu/cpu{cpu}/cpu_capacity"))?);
    let capacities = Vec::from_iter((0..).map_while(capacity));
    let least = capacities.iter().max()? * 4 / 5;
    Some(capacities.iter().filter(|&&it| it >= least).count())
}

/// The levels go from the fastest down, and the last need not be one of efficiency cores.
#[cfg(target_os = "macos")]
fn count() -> Option<usize> {
    let read = |level: usize, key: &str| {
        let name = std::ffi::CString::new(format!("hw.perflevel{level}.{key}")).ok()?;
        let (mut value, mut len, none) = ([0u8; 32], 32, std::ptr::null_mut());
        // SAFETY: it writes at most `len` bytes to `value`.
        let status = unsafe {
            libc::sysctlbyname(name.as_ptr(), value.as_mut_ptr().cast(), &mut len, none, 0)
        };
        (status == 0).then_some(value)
    };
    let threads = |level| {
        read(level, "name").filter(|name| !name.starts_with(b"Efficiency"))?;
        Some(u32::from_ne_bytes(*read(level, "logicalcpu")?.first_chunk()?) as usize)
    };
    Some((0..).map_while(threads).sum())
}

/// The fastest cores have the highest efficiency class.
#[cfg(windows)]
fn count() -> Option<usize> {
    use windows_sys::Win32::System::SystemInformation::{
        GetSystemCpuSetInformation, SYSTEM_CPU_SET_INFORMATION,
    };
    let mut sets = vec![SYSTEM_CPU_SET_INFORMATION::default(); 2048];
    let (size, mut used) = (size_of_val(&sets[..]) as u32, 0);
    // SAFETY: it writes at most `size` bytes to `sets`.
    let status = unsafe {
        GetSystemCpuSetInformation(sets.as_mut_ptr(), size, &mut used, std::ptr::null_mut(), 0)
    };
    let sets = (status != 0).then(|| &sets[..used as usize / size_of_val(&sets[0])])?;
    // SAFETY: the union has only this member, of plain numbers.
    let classes = sets.iter().map(|set| unsafe { set.Anonymous.CpuSet.EfficiencyClass });
    let fastest = classes.clone().max()?;
    Some(classes.filter(|&class| class == fastest).count())
}

#[cfg(not(any(target_os = "linux", target_os = "macos", windows)))]
fn count() -> Option<usize> {
    None
}
