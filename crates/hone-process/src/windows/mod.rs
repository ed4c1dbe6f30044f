//! Windows, which has consoles and job objects where Unix has signals and process groups.

#![allow(unsafe_code)]

mod job;
mod last_error;
mod stop;

use std::io;
use std::os::windows::process::CommandExt;
use std::process::{Child, Command, ExitStatus};
use std::sync::LazyLock;

use windows_sys::Win32::System::Console::{CTRL_C_EVENT, SetConsoleCtrlHandler};
use windows_sys::Win32::System::Threading::{
    CREATE_NO_WINDOW, GetCurrentProcess, PROCESS_POWER_THROTTLING_CURRENT_VERSION,
    PROCESS_POWER_THROTTLING_EXECUTION_SPEED, PROCESS_POWER_THROTTLING_STATE,
    ProcessPowerThrottling, SetProcessInformation,
};

use self::job::Job;
use self::last_error::check;
pub use self::stop::{Stop, on_stop};

/// Gives the child a hidden console of its own. Ctrl-C does not reach it there, and closing this
/// console does not end it. Nor can it write to this console, so its stderr must go elsewhere.
pub fn detach(command: &mut Command) -> &mut Command {
    command.creation_flags(CREATE_NO_WINDOW)
}

/// Only Unix sends a detached child the signals of its parent.
pub fn ignore_stop_signals() -> io::Result<()> {
    Ok(())
}

/// The system ends the child, and all that it starts, when this process ends in any way.
pub fn spawn_bound(command: &mut Command) -> io::Result<Child> {
    static JOB: LazyLock<io::Result<Job>> = LazyLock::new(Job::new);
    JOB.as_ref().map_err(|error| io::Error::new(error.kind(), error.to_string()))?.spawn(command)
}

/// Runs a program that has the console until it ends, and from now on leaves Ctrl-C to it. If this
/// process is killed, so is the program. What it has started on purpose outlives a normal end.
pub fn run_in_foreground(command: &mut Command) -> io::Result<ExitStatus> {
    extern "system" fn is_ctrl_c(event: u32) -> i32 {
        (event == CTRL_C_EVENT).into()
    }
    // SAFETY: the handler is a function, which lives for ever.
    check(unsafe { SetConsoleCtrlHandler(Some(is_ctrl_c), 1) })?;
    let job = Job::new()?;
    let status = job.spawn(command)?.wait()?;
    job.release()?;
    Ok(status)
}

/// Windows 11 keeps a process with no window in front on efficiency cores, at a low clock.
pub fn refuse_power_throttling() {
    let state = PROCESS_POWER_THROTTLING_STATE {
        Version: PROCESS_POWER_THROTTLING_CURRENT_VERSION,
        ControlMask: PROCESS_POWER_THROTTLING_EXECUTION_SPEED,
        StateMask: 0,
    };
    let (address, size) = ((&raw const state).cast(), size_of_val(&state) as u32);
    // SAFETY: it reads `size` bytes. It fails only where Windows is too old to throttle.
    unsafe { SetProcessInformation(GetCurrentProcess(), ProcessPowerThrottling, address, size) };
}
