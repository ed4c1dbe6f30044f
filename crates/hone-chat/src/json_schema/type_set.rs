//! Sets of JSON types.

use serde_json::Value;

use super::Decimal;

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, PartialEq)]
    pub(crate) struct JsonTypes: u8 {
        const NULL = 1;
        const BOOLEAN = 2;
        const INTEGER = 4;
        const FRACTION = 8;
        const STRING = 16;
        const ARRAY = 32;
        const OBJECT = 64;
        const NUMBER = Self::INTEGER.bits() | Self::FRACTION.bits();
        const NESTED = Self::ARRAY.bits() | Self::OBJECT.bits();
    }
}

impl JsonTypes {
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
}
