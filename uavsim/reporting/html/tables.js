// A table that is wider than the page gets a smaller font. If that is not enough, each row becomes a list of values.

function fitTables() {
  for (const container of document.querySelectorAll(".table")) {
    for (const layout of ["", "compact", "stacked"]) {
      container.className = `table ${layout}`;
      if (container.scrollWidth <= container.clientWidth) break;
    }
  }
}

function labelCells({ tHead, tBodies }) {
  const labels = [...tHead.rows[0].cells].map((cell) => cell.textContent);
  for (const cell of tBodies[0].querySelectorAll("td")) cell.dataset.label = labels[cell.cellIndex];
}

document.querySelectorAll(".table table").forEach(labelCells);
addEventListener("resize", fitTables);
fitTables();
