//! Removes the nodes that no finite value fits.

use super::{Array, CompiledSchema, Node, Object, UnionId};

impl CompiledSchema {
    /// A model that began such a node, as of an object that requires itself, could never end it.
    pub(super) fn drop_unsatisfiable(&mut self) {
        let mut holders = vec![Vec::new(); self.nodes.len()];
        for (union, members) in self.unions.iter().enumerate() {
            members.iter().for_each(|&node| holders[node].push(union));
        }
        let mut users = vec![Vec::new(); self.unions.len()];
        for (index, node) in self.nodes.iter().enumerate() {
            inner_unions(node).into_iter().for_each(|id| users[id.0].push(index));
        }
        let mut union_has_value = vec![false; self.unions.len()];
        let mut node_has_value = vec![false; self.nodes.len()];
        let mut pending = Vec::from_iter(0..self.nodes.len());
        while let Some(index) = pending.pop() {
            if node_has_value[index] || !has_value(&self.nodes[index], |id| union_has_value[id.0]) {
                continue;
            }
            node_has_value[index] = true;
            for &union in &holders[index] {
                union_has_value[union] = true;
                pending.append(&mut users[union]);
            }
        }
        for members in &mut self.unions {
            members.retain(|&node| node_has_value[node]);
        }
    }
}

fn inner_unions(node: &Node) -> Vec<UnionId> {
    match node {
        Node::Array(Array { prefix, items, .. }) => [&prefix[..], &[*items]].concat(),
        Node::Object(Object { properties, others, .. }) => {
            properties.iter().map(|it| it.value).chain(others.iter().map(|it| it.value)).collect()
        }
        _ => Vec::new(),
    }
}

/// Whether a value fits `node`, given the unions that are known to have one.
fn has_value(node: &Node, is_known: impl Fn(UnionId) -> bool) -> bool {
    match node {
        Node::Constants(values) => !values.is_empty(),
        Node::Number(range) => !range.is_empty(),
        Node::String(text) => text.length.contains(text.length.min),
        Node::Array(array) => {
            let needed = array.length.min.min(array.prefix.len() + 1);
            array.length.contains(array.length.min)
                && (0..needed).all(|at| is_known(array.item(at)))
        }
        Node::Object(Object { properties, others, size }) => {
            let required = || properties.iter().filter(|property| property.is_required);
            let possible = || properties.iter().filter(|property| is_known(property.value)).count();
            required().all(|property| is_known(property.value))
                && size.contains(size.min.max(required().count()))
                && (others.iter().any(|it| is_known(it.value)) || possible() >= size.min)
        }
    }
}
