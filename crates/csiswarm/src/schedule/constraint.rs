//! The placement constraints that name a node.

use super::snapshot::Node;

/// Returns true if `constraint` is on the id or the hostname, and `node` does not meet it.
pub(super) fn excludes(constraint: &str, node: &Node) -> bool {
    let mut readings = [("==", true), ("!=", false)].into_iter();
    let parts = readings
        .find_map(|(operator, is_equal)| Some((constraint.split_once(operator)?, is_equal)));
    let Some(((key, value), must_be_equal)) = parts else { return false };
    let actual = match key.trim().to_ascii_lowercase().as_str() {
        "node.id" => &node.id,
        "node.hostname" => &node.hostname,
        _ => return false,
    };
    actual.eq_ignore_ascii_case(value.trim()) != must_be_equal
}
