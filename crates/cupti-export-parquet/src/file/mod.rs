//! One Parquet file of one table.

mod column_reader;
mod column_writer;
mod footer;
mod foreign;
pub(crate) mod pandas;
mod reader;
mod row;
mod writer;

pub(crate) use column_writer::ColumnWriter;
pub(crate) use footer::{Extent, Footer};
pub(crate) use foreign::ForeignReader;
pub(crate) use reader::FileReader;
pub(crate) use row::RowWriter;
pub(crate) use writer::{Encoder, FileWriter, Written, begin, write_group};

use parquet::basic::Type as Physical;

use crate::schema::Type;

/// The most rows in a row group. Each of its columns is one page, which a reader holds whole.
pub(crate) const GROUP_ROWS: usize = 1 << 16;

/// The footer's key for [`FORMAT_VERSION`](crate::FORMAT_VERSION).
const VERSION_KEY: &str = "cuscope.format_version";

/// The footer's key for the [`FileId`](crate::layout::FileId), which a copy keeps.
const ID_KEY: &str = "cuscope.file";

/// How the footer's `created_by` starts. A program that rewrites a file may keep our keys, but it
/// always puts its own name there.
const CREATOR: &str = "cuscope version ";

fn physical(type_: Type) -> Physical {
    match type_ {
        Type::Int => Physical::INT64,
        Type::Float => Physical::DOUBLE,
        Type::Bool => Physical::BOOLEAN,
        Type::Text => Physical::BYTE_ARRAY,
    }
}
