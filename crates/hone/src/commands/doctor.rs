//! `hone doctor`

use std::io::{self, Write};

use clap::Args;
use hone_doctor::{Check, run_checks};
use hone_messages::{Error, Result, printer};
use serde_json::{Value, json};

#[derive(Args)]
pub struct Arguments {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: Arguments) -> Result<()> {
    let checks = run_checks()?;
    let problems = checks.iter().filter(|check| check.verdict.is_err()).count();
    if arguments.json {
        let checks = Value::from_iter(checks.iter().map(as_json));
        printer::json(&json!({"ok": problems == 0, "checks": checks}))?;
    } else {
        checks.iter().try_for_each(print)?;
    }
    match problems {
        0 => Ok(()),
        _ => Err(Error::new(format!("{problems} of {} checks found a problem", checks.len()))),
    }
}

fn as_json(Check { subject, verdict }: &Check) -> Value {
    match verdict {
        Ok(message) => json!({"subject": subject, "ok": true, "message": message}),
        Err(Error { message, hint, .. }) => {
            json!({"subject": subject, "ok": false, "message": message, "fix": hint})
        }
    }
}

fn print(Check { subject, verdict }: &Check) -> io::Result<()> {
    match verdict {
        Ok(message) => writeln!(io::stdout(), "ok       {subject}: {message}"),
        Err(Error { message, hint, .. }) => {
            writeln!(io::stdout(), "problem  {subject}: {message}")?;
            hint.iter().try_for_each(|hint| writeln!(io::stdout(), "         fix: {hint}"))
        }
    }
}
