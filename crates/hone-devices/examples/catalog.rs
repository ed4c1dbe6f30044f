//! For the catalogue's maintainers.
//!
//! `catalog check` compares every entry with the hub. `catalog footprints FILE...` prints a JSON
//! line for each file, for `tools/catalog/footprints.py`.

use std::path::Path;
use std::process::ExitCode;

use hone_catalog::catalog;
use hone_placement::Footprint;
use hone_store::Store;
use serde_json::json;

/// For a size that the catalogue only works out from a model's shape.
const TOLERANCE: f64 = 0.05;

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match arguments.split_first().map(|(command, rest)| (command.as_str(), rest)) {
        Some(("check", [])) => check(),
        Some(("footprints", files)) => footprints(files),
        _ => {
            eprintln!("usage: catalog check | catalog footprints FILE...");
            ExitCode::from(2)
        }
    }
}

fn check() -> ExitCode {
    let (store, mut outcome) = (Store::new(&hone_store::home()), ExitCode::SUCCESS);
    for quant in catalog().iter().flat_map(|entry| &entry.quants) {
        let derived = Footprint::in_catalog(quant).file_bytes() as f64;
        let is_expected = |size: u64| match quant.bytes {
            Some(bytes) => bytes == size,
            None => (size as f64 / derived - 1.0).abs() < TOLERANCE,
        };
        match store.published_size(&quant.name) {
            Ok(size) if is_expected(size) => {
                println!("ok     {}: {size} bytes", quant.name);
                continue;
            }
            Ok(size) => println!("WRONG  {}: set bytes = {size}", quant.name),
            Err(error) => println!("WRONG  {}: {error}", quant.name),
        }
        outcome = ExitCode::FAILURE;
    }
    outcome
}

fn footprints(files: &[String]) -> ExitCode {
    for file in files {
        match hone_devices::read_footprint(Path::new(file)) {
            Ok(footprint) => println!("{}", json!(footprint)),
            Err(error) => {
                eprintln!("error: {error}");
                return ExitCode::FAILURE;
            }
        }
    }
    ExitCode::SUCCESS
}
