//! The ways in which Windows tells a console program to stop.
//!
//! Log-off and shutdown reach a program that has loaded `user32.dll` only through a window, so
//! there is a hidden one.

use std::ptr::{null, null_mut};
use std::sync::{OnceLock, mpsc};
use std::{io, thread};

use windows_sys::Win32::Foundation::{HWND, LPARAM, LRESULT, WPARAM};
use windows_sys::Win32::System::Console::{CTRL_BREAK_EVENT, CTRL_C_EVENT, SetConsoleCtrlHandler};
use windows_sys::Win32::System::Shutdown::ShutdownBlockReasonCreate;
use windows_sys::Win32::System::Threading::SetProcessShutdownParameters;
use windows_sys::Win32::UI::WindowsAndMessaging::{
    CreateWindowExW, DefWindowProcW, DispatchMessageW, GetMessageW, MSG, RegisterClassW, WM_CLOSE,
    WM_ENDSESSION, WNDCLASSW,
};
use windows_sys::w;

use super::last_error::check;

/// The highest level that programs may take. Log-off ends those of a higher level first.
const SHUT_DOWN_FIRST: u32 = 0x3ff;

pub enum Stop {
    /// Ctrl-C, Ctrl-Break, or `taskkill` without `/f`.
    Requested,
    /// The console is closing or the session ending, and Windows ends the process in about 5 s.
    Imminent,
}

static LISTENER: OnceLock<Box<dyn Fn(Stop) + Send + Sync>> = OnceLock::new();

/// From now on `listener` is called instead of the process being ended, which must end itself.
pub fn on_stop(listener: impl Fn(Stop) + Send + Sync + 'static) -> io::Result<()> {
    LISTENER.set(Box::new(listener)).map_err(|_| io::Error::other("a process has one listener"))?;
    // SAFETY: the handler is a function, which lives for ever, and the rest are numbers.
    unsafe {
        check(SetConsoleCtrlHandler(Some(on_console_event), 1))?;
        // Its children must still be there, to do what it asks of them.
        check(SetProcessShutdownParameters(SHUT_DOWN_FIRST, 0))?;
    }
    let (created, wait) = mpsc::channel::<()>();
    thread::spawn(move || {
        // Where there is no desktop, as over SSH, there is no log-off to hear of either.
        let has_window = create_window();
        drop(created);
        let mut message = MSG::default();
        // SAFETY: the first call fills in the message that the second reads.
        unsafe {
            while has_window && GetMessageW(&mut message, null_mut(), 0, 0) > 0 {
                DispatchMessageW(&message);
            }
        }
    });
    let _ = wait.recv();
    Ok(())
}

fn create_window() -> bool {
    let name = w!("hone");
    let class =
        WNDCLASSW { lpfnWndProc: Some(on_message), lpszClassName: name, ..WNDCLASSW::default() };
    let none = null_mut();
    // SAFETY: the name is static and ends in a zero, and all else may be null.
    unsafe {
        RegisterClassW(&class);
        !CreateWindowExW(0, name, name, 0, 0, 0, 0, 0, none, none, none, null()).is_null()
    }
}

extern "system" fn on_console_event(event: u32) -> i32 {
    notify(match event {
        CTRL_C_EVENT | CTRL_BREAK_EVENT => Stop::Requested,
        _ => Stop::Imminent,
    });
    1
}

extern "system" fn on_message(window: HWND, kind: u32, first: WPARAM, second: LPARAM) -> LRESULT {
    match kind {
        WM_CLOSE => notify(Stop::Requested),
        WM_ENDSESSION if first != 0 => {
            // SAFETY: the window is this thread's. With a reason to show, Windows waits longer.
            unsafe { ShutdownBlockReasonCreate(window, w!("Saving context")) };
            notify(Stop::Imminent);
        }
        // SAFETY: the message is passed on as it came.
        _ => return unsafe { DefWindowProcW(window, kind, first, second) },
    }
    0
}

fn notify(stop: Stop) {
    let is_imminent = matches!(stop, Stop::Imminent);
    LISTENER.get().expect("it is set before any handler")(stop);
    if is_imminent {
        // Windows would end the process as soon as the handler returned.
        loop {
            thread::park();
        }
    }
}
