// Sorts a table by the column clicked, and filters a long one by the text typed.

for (const table of document.querySelectorAll("table")) {
  const body = table.tBodies[0];
  const headings = [...table.tHead.rows[0].cells];

  headings.forEach((heading, column) => {
    heading.addEventListener("click", () => {
      const isText = heading.classList.contains("text");
      const rising = heading.ariaSort ? heading.ariaSort === "descending" : isText;
      const key = (row) => (isText ? row.cells[column].textContent.trim() : row.cells[column].dataset.n);
      const compare = isText ? (a, b) => a.localeCompare(b) : (a, b) => a - b;
      // Empty cells go last, whichever the direction.
      const order = (a, b) => !key(a) - !key(b) || (key(a) ? compare(key(a), key(b)) : 0) * (rising ? 1 : -1);
      body.append(...[...body.rows].sort(order));
      for (const other of headings) other.ariaSort = null;
      heading.ariaSort = rising ? "ascending" : "descending";
    });
  });

  if (body.rows.length > 12) {
    const filter = Object.assign(document.createElement("input"), { type: "search", placeholder: "Filter" });
    filter.ariaLabel = "Filter the rows";
    filter.addEventListener("input", () => {
      const wanted = filter.value.toLowerCase();
      const matches = (cell) => (cell.title + cell.textContent).toLowerCase().includes(wanted);
      for (const row of body.rows) row.hidden = ![...row.cells].some(matches);
    });
    table.closest("section").prepend(filter);
  }
}

