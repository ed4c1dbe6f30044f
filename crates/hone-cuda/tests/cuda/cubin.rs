//! Reads a cubin: its ELF sections, and its machine code as `nvdisasm` prints it.

use std::collections::{HashMap, HashSet};
use std::process::Command;

pub struct Cubin(pub Vec<u8>);

impl Cubin {
    fn number(&self, at: usize, len: usize) -> usize {
        self.0[at..][..len].iter().rev().fold(0, |sum, &byte| sum << 8 | usize::from(byte))
    }

    /// Its offset and size.
    fn section(&self, name: &str) -> Option<(usize, usize)> {
        let header = |index: usize| self.number(0x28, 8) + 64 * index;
        let names = self.number(header(self.number(0x3e, 2)) + 24, 8);
        let name = format!("{name}\0");
        let is_it = |&at: &usize| self.0[names + self.number(at, 4)..].starts_with(name.as_bytes());
        let at = (0..self.number(0x3c, 2)).map(header).find(is_it)?;
        Some((self.number(at + 24, 8), self.number(at + 32, 8)))
    }

    /// Of a kernel's own arrays, beside what its launch asks for.
    pub fn shared_bytes(&self, entry: &str) -> usize {
        self.section(&format!(".nv.shared.{entry}")).map_or(0, |(_, size)| size)
    }

    /// Whether any function has a stack frame. Asking is far quicker than a listing.
    fn uses_local_memory(&self) -> bool {
        // A record's format, attribute and length. The function and its frame's size follow.
        const FRAME: [u8; 4] = [4, 0x11, 8, 0];
        let (start, size) = self.section(".nv.info").expect("the functions' attributes");
        let records = (start..start + size).step_by(4).filter(|&at| self.0[at..][..4] == FRAME);
        records.map(|at| self.number(at + 8, 4)).max().expect("a record for each function") > 0
    }

    fn listing(&self) -> String {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, &self.0).unwrap();
        let output =
            Command::new("nvdisasm").args(["-c", "--no-dataflow"]).arg(file.path()).output();
        let output = output.expect("nvdisasm is installed");
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// The loads and stores of local memory that one thread can come to twice.
    pub fn spills_in_loops(&self, entry: &str) -> usize {
        if !self.uses_local_memory() {
            return 0;
        }
        let (listing, start) = (self.listing(), format!(".text.{entry},"));
        let section = listing.split("\t.section\t").find(|it| it.starts_with(&start));
        let lines = Vec::from_iter(section.unwrap_or_default().lines().map(str::trim));
        assert!(lines.iter().any(|it| it.contains("EXIT")), "{entry} is not in the listing");
        let labels =
            lines.iter().enumerate().filter_map(|(at, it)| Some((it.strip_suffix(':')?, at)));
        let labels: HashMap<_, _> = labels.collect();
        // With its predicate, if it has one.
        let instruction = |at: usize| lines[at].split_once("*/").map_or("", |it| it.1.trim());
        let successors = |at: usize| {
            let text = instruction(at);
            let target = text.split_once("`(").and_then(|it| labels.get(it.1.split_once(')')?.0));
            let never_goes_on = ["BRA `", "EXIT", "RET"].iter().any(|it| text.starts_with(it));
            let next = Some(at + 1).filter(|&next| next < lines.len() && !never_goes_on);
            target.copied().filter(|_| text.contains("BRA")).into_iter().chain(next)
        };
        let is_in_loop = |&start: &usize| {
            let (mut seen, mut open) = (HashSet::new(), vec![start]);
            while let Some(at) = open.pop() {
                open.extend(successors(at).filter(|&next| seen.insert(next)));
            }
            seen.contains(&start)
        };
        let is_spill = |&at: &usize| ["LDL", "STL"].iter().any(|it| instruction(at).contains(it));
        (0..lines.len()).filter(is_spill).filter(is_in_loop).count()
    }
}
