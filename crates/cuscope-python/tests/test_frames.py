"""Tables in pandas, Polars, DuckDB and pyarrow, and with none of them."""

import gc

import cuscope
import duckdb
import pandas
import pyarrow
import pytest


def rows_of(frame):
    cells = frame.astype(object).where(frame.notna(), None)
    return cells.to_dict("records")


@pytest.mark.parametrize(
    "read",
    [
        lambda trace: trace.table("ranges").to_pandas(),
        lambda trace: trace.table("ranges").to_pandas(copy=False),
        lambda trace: trace.table("ranges").to_arrow().to_pandas(),
        lambda trace: pandas.read_parquet(trace.path / "ranges"),
    ],
)
def test_ids_are_not_rounded_and_a_join_gives_one_row_for_each(trace, read):
    ranges, exact = read(trace), trace.table("ranges")
    assert set(ranges.parent_id.dropna()) == set(exact["parent_id"]) - {None}
    assert ranges.parent_id.nunique() == 16 and ranges.parent_id.max() > 2**53
    joined = ranges.merge(ranges, how="left", left_on="parent_id", right_on="range_id")
    assert len(joined) == len(ranges) and joined.range_id_y.nunique() == 16


def test_the_pandas_constructor_is_refused_because_it_would_round_ids(trace):
    with pytest.raises(cuscope.UsageError, match="to_pandas"):
        pandas.DataFrame(trace.table("ranges"))


def test_every_reader_finds_the_same_in_every_view_and_table(trace):
    for table in [*map(trace.view, cuscope.VIEWS), *map(trace.table, cuscope.TABLES)]:
        expected, arrow = list(table), pyarrow.table(table)
        arrow.validate(full=True)
        assert arrow.to_pylist() == expected, table.name
        assert table.to_polars().to_dicts() == expected, table.name
        assert rows_of(table.to_pandas()) == expected, table.name
        assert list(table.to_pandas().columns) == list(table.columns)
        with duckdb.connect() as database:
            found = database.register("given", table).sql("FROM given").fetchall()
        assert found == [tuple(row.values()) for row in expected], table.name


def test_a_views_types_do_not_depend_on_its_rows(trace):
    empty = trace.view("collectives").to_arrow()
    assert len(empty) == 0 and {str(it) for it in empty.schema.types} == {
        "int64",
        "double",
        "large_string",
    }


def test_readers_share_the_tables_memory_and_may_outlive_it(trace):
    table = trace.table("kernels")
    starts, first, second = table["start_ns"], table.to_arrow(), table.to_arrow()
    assert len({it["start_ns"].chunk(0).buffers()[1].address for it in (first, second)}) == 1
    shared = [table.to_polars()["start_ns"], table.to_pandas(copy=False)["start_ns"]]
    addresses = {it.to_numpy().ctypes.data for it in shared}
    assert addresses == {first["start_ns"].chunk(0).buffers()[1].address}
    frame = table.to_pandas()
    frame.loc[:, "start_ns"] = 0
    del table, second
    gc.collect()
    assert first["start_ns"].to_pylist() == starts


def test_names_sort_as_text(trace):
    names = trace.table("ranges").to_pandas().sort_values("name").name.tolist()
    assert names == sorted(names)


def test_no_other_package_is_needed(script, dataset):
    found = script(f"""
        import sys
        sys.modules.update(dict.fromkeys(["pyarrow", "polars", "duckdb", "IPython"]))
        import cuscope
        table = cuscope.open({str(dataset)!r}).table("kernels")
        assert "numpy" not in sys.modules and table._repr_html_()
        print(sum(table["duration_ns"]), table.to_pandas().duration_ns.sum())
    """)
    assert found.split() == [str(32 * 900_000)] * 2
