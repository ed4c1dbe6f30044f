//! What each keyword means: the nodes for schemas that all apply and have no alternatives.

use std::cmp::Ordering;

use foldhash::HashSet;
use serde_json::Value;

use super::keyword_lists::{Keywords, RELAXED_KEYWORDS, implied_types, rules_nothing_out};
use super::resolver::{MAX_WIDTH, Purpose, Resolver};
use super::{
    AdditionalProperties, Array, Bound, CountRange, Decimal, JsonTypes, Node, Object, Pattern,
    Property, Range, StringRules, UnionId,
};

/// A key may match any subset of an object's patterns. With more, it may match only one.
const MAX_COMBINED_PATTERNS: usize = 4;
/// No reply is this long, so a larger maximum rules nothing out.
const MAX_COUNT: usize = 1 << 24;
/// Compiling a byte of a pattern takes about this many steps.
const PATTERN_STEPS: usize = 16;

impl<'a> Resolver<'a> {
    /// With `is_call`, they are those of a call's arguments as a whole.
    pub fn nodes(&mut self, parts: &[Keywords<'a>], is_call: bool) -> Option<Vec<Node>> {
        self.spend(parts.len() * RELAXED_KEYWORDS.len())?;
        for keyword in RELAXED_KEYWORDS {
            let mut values = parts.iter().filter_map(|part| part.get(keyword));
            if values.any(|value| !rules_nothing_out(keyword, value)) {
                self.relax(keyword);
            }
        }
        let (declared, constants) = (self.declared_types(parts), self.constants(parts)?);
        if is_call {
            if declared.is_some_and(|types| !types.intersects(JsonTypes::OBJECT)) {
                return Some(Vec::new());
            }
            if constants.is_some() {
                self.relax("enum");
            }
            return Some(vec![Node::Object(self.object(parts, true)?)]);
        }
        let (range, text) = (self.range(parts), self.text(parts)?);
        if let Some(mut values) = constants {
            let implied = implied_types(parts);
            values.retain(|value| {
                declared.unwrap_or(JsonTypes::all()).intersects(JsonTypes::of_value(value))
            });
            values.retain(|value| self.admits(value, parts, implied, &range, &text));
            return Some(vec![Node::Constants(values.into_iter().cloned().collect())]);
        }
        let implied = Some(implied_types(parts)).filter(|&types| types != JsonTypes::empty());
        let types = declared.or(implied).unwrap_or(JsonTypes::all());
        let mut words = vec![Value::Null, true.into(), false.into()];
        words.retain(|word| types.intersects(JsonTypes::of_value(word)));
        let mut nodes = Vec::from_iter((!words.is_empty()).then_some(Node::Constants(words)));
        if types.intersects(JsonTypes::NUMBER) {
            nodes.push(Node::Number(Range {
                is_integer: !types.intersects(JsonTypes::FRACTION),
                ..range
            }));
        }
        nodes.extend(types.intersects(JsonTypes::STRING).then_some(Node::String(text)));
        if types.intersects(JsonTypes::ARRAY) {
            nodes.push(Node::Array(self.array(parts)?));
        }
        if types.intersects(JsonTypes::OBJECT) {
            nodes.push(Node::Object(self.object(parts, false)?));
        }
        Some(nodes)
    }

    /// `None` if no part has a `type`.
    pub fn declared_types(&mut self, parts: &[Keywords<'a>]) -> Option<JsonTypes> {
        let declared = parts.iter().filter_map(|part| {
            let types: JsonTypes = self.keyword(part, "type", |names| match names {
                Value::Array(names) => names.iter().map(JsonTypes::named).collect(),
                name => JsonTypes::named(name),
            })?;
            // Tools that are made from OpenAPI say it so.
            let is_nullable = part.get("nullable") == Some(&Value::Bool(true));
            let takes_null = is_nullable && self.purpose == Purpose::Arguments;
            Some(if takes_null { types | JsonTypes::NULL } else { types })
        });
        declared.reduce(|all, one| all & one)
    }

    /// The values that every `const` and `enum` has, if there is any such keyword.
    pub fn constants(&mut self, parts: &[Keywords<'a>]) -> Option<Option<Vec<&'a Value>>> {
        let mut common: Option<Vec<&Value>> = None;
        for part in parts {
            let listed = self.keyword(part, "enum", Value::as_array).map(Vec::as_slice);
            for values in
                [part.get("const").map(std::slice::from_ref), listed].into_iter().flatten()
            {
                self.spend(values.iter().map(|value| 1 + value.to_string().len() / 4).sum())?;
                let known: HashSet<&Value> = values.iter().collect();
                common
                    .get_or_insert_with(|| values.iter().collect())
                    .retain(|it| known.contains(it));
            }
        }
        Some(common)
    }

    /// Whether a constant also fits the keywords beside it.
    fn admits(
        &mut self,
        value: &Value,
        parts: &[Keywords<'a>],
        implied: JsonTypes,
        range: &Range,
        text: &StringRules,
    ) -> bool {
        // A float this large is an integer of which the request's parser kept only 17 digits.
        let is_rounded =
            value.is_f64() && value.as_f64().is_some_and(|it| it.abs() >= 2f64.powi(63));
        if is_rounded || implied.intersects(JsonTypes::of_value(value) & JsonTypes::NESTED) {
            self.relax("enum");
        }
        match (Decimal::of(value), value) {
            (Some(number), _) => range.contains(&number),
            (_, Value::String(string)) => {
                let mut patterns = parts.iter().filter_map(|part| part.get("pattern")?.as_str());
                text.length.contains(string.chars().count())
                    && patterns.all(|it| self.finds(it, string, "pattern").unwrap_or(true))
            }
            _ => true,
        }
    }

    /// `None`, with `keyword` relaxed, if that cannot be told.
    fn finds(&mut self, pattern: &'a str, text: &str, keyword: &'static str) -> Option<bool> {
        let found = self.spend(1 + text.len() / 16).and_then(|()| self.pattern(pattern));
        let found = found.and_then(|pattern| pattern.is_found_in(text));
        if found.is_none() {
            self.relax(keyword);
        }
        found
    }

    fn pattern(&mut self, source: &'a str) -> Option<&mut Pattern> {
        if !self.patterns.contains_key(source) {
            self.spend(source.len() * PATTERN_STEPS)?;
        }
        self.patterns.entry(source).or_insert_with(|| Pattern::new(source)).as_mut()
    }

    fn count(&mut self, parts: &[Keywords<'a>], [min, max]: [&'static str; 2]) -> CountRange {
        let read = |value| {
            let number = Decimal::of(value).filter(|it| it.is_integer() && !it.is_negative)?;
            Some(number.truncated().and_then(|it| it.try_into().ok()).unwrap_or(usize::MAX))
        };
        let min = parts.iter().filter_map(|part| self.keyword(part, min, read)).max();
        let max = parts.iter().filter_map(|part| self.keyword(part, max, read)).min();
        CountRange { min: min.unwrap_or(0), max: max.filter(|&max| max < MAX_COUNT) }
    }

    fn range(&mut self, parts: &[Keywords<'a>]) -> Range {
        let is_step = |step: &Decimal| *step > Decimal::default();
        let read = |value| Decimal::of(value).filter(is_step);
        let mut steps =
            Vec::from_iter(parts.iter().filter_map(|it| self.keyword(it, "multipleOf", read)));
        steps.dedup();
        if steps.len() > 1 {
            self.relax("multipleOf");
        }
        Range {
            is_integer: false,
            min: self.bound(parts, ["minimum", "exclusiveMinimum"], Ordering::Greater),
            max: self.bound(parts, ["maximum", "exclusiveMaximum"], Ordering::Less),
            multiple_of: steps.pop(),
        }
    }

    /// The tightest of one side's bounds.
    fn bound(
        &mut self,
        parts: &[Keywords<'a>],
        [plain, exclusive]: [&'static str; 2],
        inside: Ordering,
    ) -> Option<Bound> {
        let (mut bounds, read) =
            (Vec::new(), |it: &Value| Decimal::of(it).filter(|_| it.is_number()));
        for part in parts {
            // In draft 4, the exclusive keyword is a flag on the plain one.
            let flag = part.get(exclusive).and_then(Value::as_bool);
            let value = self.keyword(part, plain, read);
            bounds.extend(value.map(|value| Bound { value, is_exclusive: flag == Some(true) }));
            if flag.is_none() {
                let value = self.keyword(part, exclusive, read);
                bounds.extend(value.map(|value| Bound { value, is_exclusive: true }));
            }
        }
        bounds.into_iter().reduce(|old, new| if old.admits(&new.value, inside) { new } else { old })
    }

    fn text(&mut self, parts: &[Keywords<'a>]) -> Option<StringRules> {
        let mut text = StringRules {
            length: self.count(parts, ["minLength", "maxLength"]),
            ..StringRules::default()
        };
        for part in parts {
            let short = |value: &'a Value| value.as_str().filter(|it| Pattern::is_short(it));
            let pattern = self.keyword(part, "pattern", short);
            self.spend(pattern.map_or(0, str::len) * PATTERN_STEPS)?;
            text.patterns.extend(pattern.map(Into::into));
            text.formats.extend(self.keyword(part, "format", short).map(Into::into));
        }
        Some(text)
    }

    fn array(&mut self, parts: &[Keywords<'a>]) -> Option<Array> {
        let tuple = |part: &Keywords<'a>| match part.get("items") {
            // Before draft 2020, a tuple was written so.
            Some(Value::Array(prefix)) => (prefix.as_slice(), part.get("additionalItems")),
            items => {
                (self.keyword(part, "prefixItems", Value::as_array).map_or(&[][..], |it| it), items)
            }
        };
        let tuples: Vec<(&[Value], Option<&Value>)> = parts.iter().map(tuple).collect();
        let longest = tuples.iter().map(|(prefix, _)| prefix.len()).max().unwrap_or(0);
        (longest <= MAX_WIDTH).then_some(())?;
        self.grow(3 * longest)?;
        let mut item = |index: usize| {
            self.spend(tuples.len())?;
            let schemas = tuples.iter().filter_map(|(prefix, rest)| prefix.get(index).or(*rest));
            self.union(&Vec::from_iter(schemas))
        };
        let (prefix, items) = ((0..longest).map(&mut item).collect::<Option<_>>()?, item(longest)?);
        Some(Array { prefix, items, length: self.count(parts, ["minItems", "maxItems"]) })
    }

    fn object(&mut self, parts: &[Keywords<'a>], is_call: bool) -> Option<Object> {
        let (required, mut keys) = (self.required(parts)?, self.keys_of(parts, "properties")?);
        let has = |keyword| parts.iter().any(|part| part.contains_key(keyword));
        let lists_keys = !keys.is_empty() || (is_call && has("properties"));
        let mut known: HashSet<&str> = keys.iter().copied().collect();
        keys.extend(required.iter().filter(|key| known.insert(key)));
        (keys.len() <= MAX_WIDTH).then_some(())?;
        self.grow(keys.len())?;
        let (required, mut properties) = (HashSet::from_iter(required), Vec::new());
        for key in keys {
            let schemas = self.property_schemas(parts, key)?;
            let (value, is_required) = (self.union(&schemas)?, required.contains(key));
            properties.push(Property { key: key.into(), value, is_required });
        }

        let size = self.count(parts, ["minProperties", "maxProperties"]);
        let mut patterns = self.keys_of(parts, "patternProperties")?;
        let all_patterns = patterns.len();
        patterns.retain(|pattern| self.finds(pattern, "", "patternProperties").is_some());
        // A tool's author who lists its keys seldom means that there are others.
        let is_closed = self.purpose == Purpose::Arguments
            && (lists_keys || all_patterns > 0)
            && patterns.len() == all_patterns
            && size.min <= properties.len()
            && !has("additionalProperties");
        Some(Object { properties, others: self.others(parts, &patterns, is_closed)?, size })
    }

    fn others(
        &mut self,
        parts: &[Keywords<'a>],
        patterns: &[&'a str],
        is_closed: bool,
    ) -> Option<Vec<AdditionalProperties>> {
        let is_combined = patterns.len() <= MAX_COMBINED_PATTERNS;
        let subsets = if is_combined { 1 << patterns.len() } else { patterns.len() + 1 };
        let mut others = Vec::new();
        for subset in usize::from(is_closed)..subsets {
            self.spend(patterns.iter().map(|pattern| (1 + pattern.len()) * PATTERN_STEPS).sum())?;
            let has = |index: usize| {
                if is_combined { subset >> index & 1 == 1 } else { subset == index + 1 }
            };
            let patterns: Vec<(String, bool)> =
                patterns.iter().enumerate().map(|(index, &it)| (it.into(), has(index))).collect();
            let matches = |_: &mut Self, source: &str| {
                patterns.iter().find(|(pattern, _)| pattern == source).map(|&(_, is_in)| is_in)
            };
            let schemas = self.value_schemas(parts, None, matches)?;
            let value = self.union(&schemas)?;
            others.extend(
                (value != UnionId::NOTHING).then_some(AdditionalProperties { patterns, value }),
            );
        }
        Some(others)
    }

    /// The keys of the maps that `keyword` has in the parts, each once.
    fn keys_of(&mut self, parts: &[Keywords<'a>], keyword: &'static str) -> Option<Vec<&'a str>> {
        let (mut keys, mut known) = (Vec::new(), HashSet::default());
        for part in parts {
            for (key, _) in self.keyword(part, keyword, Value::as_object).into_iter().flatten() {
                self.spend(1 + key.len() / 4)?;
                keys.extend(known.insert(key).then_some(key.as_str()));
            }
        }
        Some(keys)
    }

    pub fn required(&mut self, parts: &[Keywords<'a>]) -> Option<Vec<&'a str>> {
        let mut keys: Vec<&str> = Vec::new();
        for part in parts {
            let read = |list: &'a Value| list.as_array()?.iter().map(Value::as_str).collect();
            let more: Vec<&str> = self.keyword(part, "required", read).unwrap_or_default();
            self.spend(more.iter().map(|key| 1 + key.len() / 4).sum())?;
            keys.extend(more);
        }
        Some(keys)
    }

    /// The schemas that hold for the value of `key`.
    pub fn property_schemas(
        &mut self,
        parts: &[Keywords<'a>],
        key: &str,
    ) -> Option<Vec<&'a Value>> {
        let matches = |this: &mut Self, pattern| this.finds(pattern, key, "patternProperties");
        self.value_schemas(parts, Some(key), matches)
    }

    /// `matches` says whether the key matches a pattern, if that can be told.
    fn value_schemas(
        &mut self,
        parts: &[Keywords<'a>],
        listed_key: Option<&str>,
        matches: impl Fn(&mut Self, &'a str) -> Option<bool>,
    ) -> Option<Vec<&'a Value>> {
        let mut schemas = Vec::new();
        for part in parts {
            let listed = listed_key.and_then(|key| part.get("properties")?.get(key));
            let patterns = part.get("patternProperties").and_then(Value::as_object);
            self.spend(1 + patterns.map_or(0, |patterns| patterns.len().pow(2)))?;
            let mut is_additional = listed.is_none();
            schemas.extend(listed);
            for (pattern, schema) in patterns.into_iter().flatten() {
                let is_match = matches(self, pattern);
                is_additional &= is_match == Some(false);
                schemas.extend((is_match == Some(true)).then_some(schema));
            }
            schemas.extend(part.get("additionalProperties").filter(|_| is_additional));
        }
        Some(schemas)
    }
}
