// A click on a heading sorts its table. Numbers go by their values, and blanks come last.
const order = new Intl.Collator(undefined, { numeric: true });
for (const button of document.querySelectorAll("th button")) {
  button.addEventListener("click", () => {
    const heading = button.parentNode, body = heading.closest("table").tBodies[0];
    const isNumber = heading.classList.contains("number"), was = heading.getAttribute("aria-sort");
    const descending = was ? was === "ascending" : isNumber;
    for (const other of heading.parentNode.cells) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", descending ? "descending" : "ascending");
    const compare = (a, b) =>
      isNumber ? a.dataset.value - b.dataset.value : order.compare(a.textContent, b.textContent);
    const cells = [...body.rows].map((row) => row.cells[heading.cellIndex]);
    cells.sort((a, b) => !a.textContent - !b.textContent || compare(a, b) * (descending ? -1 : 1));
    for (const cell of cells) body.append(cell.parentNode);
  });
}
