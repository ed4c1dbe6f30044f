//! `hone doctor`

use std::io::{self, Write};
use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{ArgAction, Args};
use hone_doctor::{Check, run_checks};
use hone_messages::{Error, Result, note, printer};
use hone_placement::Backend;
use hone_report::{Request, check_names, write_report};
use serde_json::{Value, json};

#[derive(Args)]
pub struct Arguments {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Test and time each device instead, and write a file to attach to a bug report
    #[arg(long, value_name = "FILE", conflicts_with = "json")]
    #[arg(num_args = 0..=1, default_missing_value = "hone-report.json")]
    report: Option<PathBuf>,
    /// Only these kinds of device
    #[arg(long, value_name = "KINDS", requires = "report", value_delimiter = ',')]
    #[arg(value_parser = backend())]
    device: Vec<Backend>,
    /// Only these of the report's checks
    #[arg(long, value_name = "NAMES", requires = "report", value_delimiter = ',')]
    #[arg(value_parser = PossibleValuesParser::new(check_names()), hide_possible_values = true)]
    check: Vec<String>,
}

/// Of the process that checks one device.
#[derive(Args)]
pub struct CheckDevice {
    #[arg(value_parser = backend())]
    backend: Backend,
    number: usize,
    #[arg(action = ArgAction::Set)]
    is_named: bool,
    checks: Vec<String>,
}

fn backend() -> impl TypedValueParser<Value = Backend> {
    let named = |name: String| Backend::ALL.into_iter().find(|it| it.name() == name);
    PossibleValuesParser::new(Backend::ALL.map(Backend::name))
        .map(move |name| named(name).expect("a possible value"))
}

pub fn run(arguments: Arguments) -> Result<()> {
    if let Some(file) = &arguments.report {
        return report(Request { file, backends: &arguments.device, checks: &arguments.check });
    }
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

fn report(request: Request) -> Result<()> {
    let file = request.file.display();
    let faults = write_report(request)?;
    writeln!(io::stdout(), "{file}")?;
    note!("Wrote the report. It holds no prompt, key or name, and hone has sent it nowhere.");
    match faults {
        0 => Ok(()),
        _ => Err(Error::new(format!("{faults} of the checks did not pass"))
            .hint(format!("update the driver, or attach {file} to a bug report"))),
    }
}

pub fn check_device(it: &CheckDevice) -> Result<()> {
    hone_report::run_checks(it.backend, it.number, it.is_named, &it.checks)
}

fn as_json(Check { subject, verdict, slowdowns }: &Check) -> Value {
    match verdict {
        Ok(message) => {
            json!({"subject": subject, "ok": true, "message": message, "slowdowns": slowdowns})
        }
        Err(Error { message, hint, .. }) => {
            json!({"subject": subject, "ok": false, "message": message, "fix": hint})
        }
    }
}

fn print(Check { subject, verdict, slowdowns }: &Check) -> io::Result<()> {
    let line = |kind: &str, message: &str, hint: &Option<String>| {
        writeln!(io::stdout(), "{kind:9}{subject}: {message}")?;
        hint.iter().try_for_each(|hint| writeln!(io::stdout(), "         fix: {hint}"))
    };
    match verdict {
        Ok(message) => line("ok", message, &None)?,
        Err(Error { message, hint, .. }) => line("problem", message, hint)?,
    }
    slowdowns.iter().try_for_each(|it| line("slower", &it.message, &it.hint))
}
