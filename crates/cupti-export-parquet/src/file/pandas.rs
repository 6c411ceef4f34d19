//! Asks pandas for its nullable types. Its usual ones turn integers into floats at the first null,
//! and a float holds only 53 bits of an id or a time.

use serde_json::json;

use crate::schema::{Column, Type};

/// The key in a file's footer, and in an Arrow schema.
pub const KEY: &str = "pandas";

/// Whether pandas needs a nullable type for `column`. Ids always do, because an outer join adds
/// nulls to them.
pub fn is_masked(column: Column) -> bool {
    matches!(column.type_, Type::Int | Type::Bool)
        && (column.nullable || column.name.ends_with("_id"))
}

/// The value for [`KEY`]. pandas infers the types of the columns that it does not list.
pub fn metadata(columns: impl Iterator<Item = Column>) -> String {
    let entries = columns.filter(|column| is_masked(*column)).map(|column| {
        let (plain, masked) =
            if column.type_ == Type::Bool { ("bool", "boolean") } else { ("int64", "Int64") };
        json!({ "name": column.name, "pandas_type": plain, "numpy_type": masked, "metadata": null })
    });
    json!({ "index_columns": [], "column_indexes": [], "columns": Vec::from_iter(entries) })
        .to_string()
}
