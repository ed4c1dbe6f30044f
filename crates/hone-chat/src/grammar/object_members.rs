//! Which of an object's members may follow which. llguidance gives a rule 64 bits of state, which
//! here say what has been written.

use super::lark::{Lark, either};
use crate::json_schema::CountRange;

/// Each of these bits tells of one listed member.
const TRACKED: usize = 48;
/// The others count the members that are not required.
const COUNTER: &str = "[48:64]";
/// llguidance drops a plain `true`, and then refuses or misreads a rule that has no condition left.
const ALWAYS: &str = "ge([48:64], 0)";
const MAX_COUNTED: usize = 0xFFFF;

pub(super) struct Members {
    pub listed: Vec<Member>,
    /// Each may come any number of times.
    pub others: Vec<String>,
    pub size: CountRange,
    pub between: String,
    pub end: String,
}

pub(super) struct Member {
    pub rule: String,
    pub is_required: bool,
}

/// How many members there may be besides the required ones, as conditions on the counter.
struct Extras(CountRange);

impl Extras {
    fn step(&self) -> String {
        let is_counted = self.0.min > 0 || self.0.max.is_some();
        if is_counted { format!("incr({COUNTER})") } else { "_".into() }
    }

    fn has_room(&self) -> String {
        self.0.max.map_or(ALWAYS.into(), |max| format!("lt({COUNTER}, {max})"))
    }

    fn are_enough_with(&self, more: usize) -> String {
        match self.0.min.saturating_sub(more) {
            0 => ALWAYS.into(),
            least => format!("ge({COUNTER}, {least})"),
        }
    }
}

impl Lark {
    /// A rule for all from the first member to the end.
    pub fn members(&mut self, mut members: Members) -> String {
        let required = members.listed.iter().filter(|member| member.is_required).count();
        let CountRange { min, max } = members.size;
        let max = max.map(|max| max.saturating_sub(required)).filter(|&max| max < MAX_COUNTED);
        if max == Some(0) {
            members.listed.retain(|member| member.is_required);
            members.others.clear();
        }
        let possible = if members.others.is_empty() { members.listed.len() } else { MAX_COUNTED };
        if min > possible {
            self.relax("minProperties");
        }
        if possible == 0 {
            return members.end;
        }
        let extras = Extras(CountRange { min: min.min(possible).saturating_sub(required), max });
        let tracked = if extras.0.min > 1 { members.listed.len() } else { required };
        let first = match self.keeps_order || tracked > TRACKED {
            true => self.in_order(&members, &extras),
            false => self.in_any_order(&members, &extras),
        };
        let empty = (required == 0 && extras.0.min == 0).then_some(members.end);
        self.rule(&either([format!("{first}::0x0")].into_iter().chain(empty)))
    }

    /// Each tracked member at most once, and the required ones before the end.
    fn in_any_order(&mut self, members: &Members, extras: &Extras) -> String {
        let Members { listed, others, between, end, .. } = members;
        let [member, counted, next] = [(); 3].map(|()| self.new_name("r"));
        let (required, optional): (Vec<_>, Vec<_>) = listed.iter().partition(|it| it.is_required);
        let rules = required.iter().chain(&optional).map(|member| &member.rule).chain(others);
        let (tracked, has_room) = (listed.len().min(TRACKED), extras.has_room());
        let option = |(bit, rule)| match bit {
            _ if bit < required.len() => {
                format!("{rule} {next}::set_bit({bit}) %if bit_clear({bit})")
            }
            _ if bit < tracked => {
                format!("{rule} {counted}::set_bit({bit}) %if and(bit_clear({bit}), {has_room})")
            }
            _ => format!("{rule} {counted}::_ %if {has_room}"),
        };
        let options: Vec<String> = rules.enumerate().map(option).collect();
        let all_of =
            |count| if count > 0 { format!("is_ones([0:{count}])") } else { ALWAYS.into() };
        let is_left = match options.len() > tracked {
            true => has_room,
            false => format!("and({has_room}, not({}))", all_of(tracked)),
        };
        let (is_whole, is_enough) = (all_of(required.len()), extras.are_enough_with(0));
        self.define_with_state(&member, &options);
        self.define_with_state(&counted, &[format!("{next}::{} %if {ALWAYS}", extras.step())]);
        let ending = format!("{end} %if and({is_whole}, {is_enough})");
        let going_on = format!("{between} {member}::_ %if or(not({is_whole}), {is_left})");
        self.define_with_state(&next, &[ending, going_on]);
        member
    }

    /// The listed members in their order, and then others. It is written from the last to the first.
    fn in_order(&mut self, members: &Members, extras: &Extras) -> String {
        let Members { listed, others, between, end, .. } = members;
        let (step, has_room) = (extras.step(), extras.has_room());
        let ending = format!("{end} %if {}", extras.are_enough_with(0));
        // The rules for a member from the present place on, and for all after the member before.
        let (mut member, mut next) = (None, self.new_name("r"));
        let mut options = vec![ending.clone()];
        if !others.is_empty() {
            let name = self.new_name("r");
            let other = |rule| format!("{rule} {next}::{step} %if {has_room}");
            self.define_with_state(&name, &Vec::from_iter(others.iter().map(other)));
            options.push(format!("{between} {name}::_ %if {has_room}"));
            member = Some(name);
        }
        self.define_with_state(&next, &options);
        let (mut may_end, mut spare) = (true, if others.is_empty() { 0 } else { MAX_COUNTED });
        for Member { rule, is_required } in listed.iter().rev() {
            let mut options = vec![format!("{rule} {next}::_ %if {ALWAYS}")];
            if !is_required {
                options = vec![format!("{rule} {next}::{step} %if {has_room}")];
                let may_skip = extras.are_enough_with(spare);
                options.extend(member.map(|later| format!("{later}::_ %if {may_skip}")));
                spare += 1;
            }
            may_end &= !is_required;
            let name = self.new_name("r");
            self.define_with_state(&name, &options);
            next = self.new_name("r");
            let options = match may_end {
                true => vec![ending.clone(), format!("{between} {name}::_ %if {has_room}")],
                false => vec![format!("{between} {name}::_ %if {ALWAYS}")],
            };
            self.define_with_state(&next, &options);
            member = Some(name);
        }
        member.unwrap_or(next)
    }

    fn define_with_state(&mut self, name: &str, options: &[String]) {
        self.define(&format!("{name}::_"), &options.join(" | "));
    }
}
