//! What fits a shape: whether any value does, and whether a given one does.

use std::cell::Cell;

use serde_json::{Map, Value};

use super::{Array, Decimal, Id, Kinds, Object, Others, Pattern, Shape, Shapes};

/// Bounds the work on a value whose unions multiply.
const MAX_CHECKS: usize = 100_000;

/// All that one of a call's arguments may be.
pub(crate) struct Argument<'a> {
    shapes: &'a Shapes,
    unions: Vec<Id>,
    checks_left: Cell<usize>,
}

impl Shapes {
    /// A model that began such a shape, as of an object that requires itself, could never end it.
    pub(super) fn drop_empty_shapes(&mut self) {
        let mut holders = vec![Vec::new(); self.shapes.len()];
        for (union, members) in self.unions.iter().enumerate() {
            members.iter().for_each(|&shape| holders[shape].push(union));
        }
        let mut users = vec![Vec::new(); self.unions.len()];
        for (index, shape) in self.shapes.iter().enumerate() {
            inner_unions(shape).into_iter().for_each(|id| users[id.0].push(index));
        }
        let mut union_has_value = vec![false; self.unions.len()];
        let mut shape_has_value = vec![false; self.shapes.len()];
        let mut pending = Vec::from_iter(0..self.shapes.len());
        while let Some(index) = pending.pop() {
            if shape_has_value[index] || !has_value(&self.shapes[index], |id| union_has_value[id.0])
            {
                continue;
            }
            shape_has_value[index] = true;
            for &union in &holders[index] {
                union_has_value[union] = true;
                pending.append(&mut users[union]);
            }
        }
        for members in &mut self.unions {
            members.retain(|&shape| shape_has_value[shape]);
        }
    }

    /// Anything, for a key that the schema does not know.
    pub fn argument(&self, key: &str) -> Argument<'_> {
        let of = |(_, shape): (_, &Shape)| match shape {
            Shape::Object(object) => value_of(object, key).filter(|&id| !self.is_empty(id)),
            _ => None,
        };
        let mut unions: Vec<Id> = self.members(self.root).filter_map(of).collect();
        unions.extend(unions.is_empty().then_some(Id::ANY));
        Argument { shapes: self, unions, checks_left: MAX_CHECKS.into() }
    }

    pub fn kinds(&self, id: Id) -> Kinds {
        self.members(id).map(|(_, shape)| Kinds::of_shape(shape)).collect()
    }
}

impl Argument<'_> {
    pub fn kinds(&self) -> Kinds {
        self.unions.iter().map(|&id| self.shapes.kinds(id)).collect()
    }

    /// A `format` is not looked at.
    pub fn takes(&self, value: &Value) -> bool {
        self.unions.iter().any(|&id| self.fits(value, id))
    }

    fn fits(&self, value: &Value, id: Id) -> bool {
        let has_time = self.checks_left.replace(self.checks_left.get().saturating_sub(1)) > 0;
        let number = Decimal::of(value);
        let fits_shape = |(_, shape): (_, &Shape)| match (shape, value, &number) {
            (Shape::Constants(values), ..) => values
                .iter()
                .any(|it| it == value || (number.is_some() && Decimal::of(it) == number)),
            // `1.0` would reach a tool as a float.
            (Shape::Number(range), _, Some(number)) => {
                range.contains(number) && !(range.is_integer && value.is_f64())
            }
            (Shape::String(text), Value::String(string), None) => {
                text.length.contains(string.chars().count())
                    && text.patterns.iter().all(|pattern| finds(pattern, string) != Some(false))
            }
            (Shape::Array(array), Value::Array(items), _) => {
                array.length.contains(items.len())
                    && items.iter().enumerate().all(|(index, it)| self.fits(it, array.item(index)))
            }
            (Shape::Object(object), Value::Object(entries), _) => self.fits_object(entries, object),
            _ => false,
        };
        id == Id::ANY || (has_time && self.shapes.members(id).any(fits_shape))
    }

    fn fits_object(&self, entries: &Map<String, Value>, object: &Object) -> bool {
        let mut required = object.properties.iter().filter(|property| property.is_required);
        let fits = |(key, value): (&String, _)| {
            value_of(object, key).is_some_and(|id| self.fits(value, id))
        };
        object.size.contains(entries.len())
            && required.all(|property| entries.contains_key(&property.key))
            && entries.iter().all(fits)
    }
}

fn finds(pattern: &str, text: &str) -> Option<bool> {
    Pattern::new(pattern)?.is_found_in(text)
}

fn value_of(object: &Object, key: &str) -> Option<Id> {
    let has_key = |others: &&Others| {
        others.patterns.iter().all(|(pattern, is_in)| finds(pattern, key) == Some(*is_in))
    };
    let listed = object.properties.iter().find(|property| property.key == key);
    listed.map(|it| it.value).or_else(|| object.others.iter().find(has_key).map(|it| it.value))
}

fn inner_unions(shape: &Shape) -> Vec<Id> {
    match shape {
        Shape::Array(Array { prefix, items, .. }) => [&prefix[..], &[*items]].concat(),
        Shape::Object(Object { properties, others, .. }) => {
            properties.iter().map(|it| it.value).chain(others.iter().map(|it| it.value)).collect()
        }
        _ => Vec::new(),
    }
}

/// Whether a value fits `shape`, given the unions that are known to have one.
fn has_value(shape: &Shape, is_known: impl Fn(Id) -> bool) -> bool {
    match shape {
        Shape::Constants(values) => !values.is_empty(),
        Shape::Number(range) => !range.is_empty(),
        Shape::String(text) => text.length.contains(text.length.min),
        Shape::Array(array) => {
            let needed = array.length.min.min(array.prefix.len() + 1);
            array.length.contains(array.length.min)
                && (0..needed).all(|at| is_known(array.item(at)))
        }
        Shape::Object(Object { properties, others, size }) => {
            let required = || properties.iter().filter(|property| property.is_required);
            let possible = || properties.iter().filter(|property| is_known(property.value)).count();
            required().all(|property| is_known(property.value))
                && size.contains(size.min.max(required().count()))
                && (others.iter().any(|it| is_known(it.value)) || possible() >= size.min)
        }
    }
}
