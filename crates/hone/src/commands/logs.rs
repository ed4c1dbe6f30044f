//! `hone logs`

use std::io::{self, Write};
use std::thread;
use std::time::Duration;

use clap::Args;
use hone_messages::log::Log;
use hone_messages::{Error, Result, note};

const FOLLOW_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Args)]
pub struct Arguments {
    /// Go on printing new lines, until Ctrl-C
    #[arg(short, long)]
    follow: bool,
    /// How many of the last lines to print
    #[arg(short = 'n', long, value_name = "N", default_value_t = 100)]
    lines: usize,
}

pub fn run(&Arguments { follow, lines }: &Arguments) -> Result<()> {
    let unreadable = |error| Error::new(format!("cannot read the log: {error}"));
    let (text, mut follower) = Log::of_home().read().map_err(unreadable)?;
    if text.is_empty() {
        note!("Nothing is logged yet; `hone serve` starts a server");
    }
    let skipped = text.lines().count().saturating_sub(lines);
    text.lines().skip(skipped).try_for_each(|line| writeln!(io::stdout(), "{line}"))?;
    if !follow {
        return Ok(());
    }
    loop {
        thread::sleep(FOLLOW_INTERVAL);
        write!(io::stdout(), "{}", follower.read().map_err(unreadable)?)?;
    }
}
