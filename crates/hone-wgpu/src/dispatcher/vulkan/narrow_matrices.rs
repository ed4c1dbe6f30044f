//! Intel's GPUs multiply 8 × 16 by 16 × 8 or 16 × 16, and WGSL has only square matrices.

use naga::{CooperativeRole, CooperativeSize, Expression, Literal, Module, TypeInner};

/// Where the constant `NARROW` is not zero, matrices of 16 × 16 become those of a product of
/// 8 × `NARROW` × 16.
pub fn reshape(module: &mut Module) {
    use CooperativeSize::{Eight, Sixteen};
    let narrow = module.constants.iter().find(|(_, it)| it.name.as_deref() == Some("NARROW"));
    let width = match narrow.map(|(_, it)| &module.global_expressions[it.init]) {
        Some(Expression::Literal(Literal::U32(8))) => Eight,
        Some(Expression::Literal(Literal::U32(16))) => Sixteen,
        _ => return,
    };
    let rows_and_columns = |role| match role {
        CooperativeRole::A => (Eight, Sixteen),
        CooperativeRole::B => (Sixteen, width),
        CooperativeRole::C => (Eight, width),
    };
    for (handle, old) in module.types.clone().iter() {
        let mut new = old.clone();
        if let TypeInner::CooperativeMatrix { rows, columns, role, .. } = &mut new.inner {
            (*rows, *columns) = rows_and_columns(*role);
        }
        if new != *old {
            module.types.replace(handle, new);
        }
    }
    for (_, expression) in module.functions.iter_mut().flat_map(|it| it.1.expressions.iter_mut()) {
        if let Expression::CooperativeLoad { rows, columns, role, .. } = expression {
            (*rows, *columns) = rows_and_columns(*role);
        }
    }
}
