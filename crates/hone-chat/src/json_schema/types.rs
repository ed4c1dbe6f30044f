//! Sets of JSON types.

use std::ops::{BitAnd, BitOr};

use serde_json::Value;

use super::{Decimal, Shape};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Kinds(u8);

impl Kinds {
    pub const NONE: Self = Self(0);
    pub const NULL: Self = Self(1);
    pub const BOOLEAN: Self = Self(2);
    pub const INTEGER: Self = Self(4);
    pub const FRACTION: Self = Self(8);
    pub const STRING: Self = Self(16);
    pub const ARRAY: Self = Self(32);
    pub const OBJECT: Self = Self(64);
    pub const NUMBER: Self = Self(Self::INTEGER.0 | Self::FRACTION.0);
    pub const NESTED: Self = Self(Self::ARRAY.0 | Self::OBJECT.0);
    pub const ALL: Self = Self(127);

    pub fn has(self, other: Self) -> bool {
        self & other != Self::NONE
    }

    pub(super) fn named(name: &Value) -> Option<Self> {
        Some(match name.as_str()?.to_ascii_lowercase().as_str() {
            "null" => Self::NULL,
            "boolean" => Self::BOOLEAN,
            "integer" => Self::INTEGER,
            "number" => Self::NUMBER,
            "string" => Self::STRING,
            "array" => Self::ARRAY,
            "object" => Self::OBJECT,
            _ => return None,
        })
    }

    pub(super) fn of_value(value: &Value) -> Self {
        match (Decimal::of(value), value) {
            (Some(number), _) if number.is_integer() => Self::INTEGER,
            (Some(_), _) | (_, Value::Number(_)) => Self::FRACTION,
            (_, Value::Null) => Self::NULL,
            (_, Value::Bool(_)) => Self::BOOLEAN,
            (_, Value::String(_)) => Self::STRING,
            (_, Value::Array(_)) => Self::ARRAY,
            (_, Value::Object(_)) => Self::OBJECT,
        }
    }

    pub fn of_shape(shape: &Shape) -> Self {
        match shape {
            Shape::Constants(values) => values.iter().map(Self::of_value).collect(),
            Shape::Number(_) => Self::NUMBER,
            Shape::String(_) => Self::STRING,
            Shape::Array(_) => Self::ARRAY,
            Shape::Object(_) => Self::OBJECT,
        }
    }
}

impl BitAnd for Kinds {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl BitOr for Kinds {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl FromIterator<Self> for Kinds {
    fn from_iter<I: IntoIterator<Item = Self>>(kinds: I) -> Self {
        kinds.into_iter().fold(Self::NONE, Self::bitor)
    }
}
