// Sorting and filtering for every table of class "sortable". Without this script, the page has no control that is dead.
const byText = new Intl.Collator(undefined, { numeric: true });

function compare(first, second) {
  const [a, b] = [first, second].map((cell) => Number(cell.dataset.value ?? cell.textContent));
  return Number.isNaN(a - b) ? byText.compare(first.textContent, second.textContent) : a - b;
}

function sortBy(table, header) {
  const at = header.cellIndex, rows = [...table.tBodies[0].rows];
  const isScore = rows.some((row) => row.cells[at].dataset.value);
  const order = header.getAttribute("aria-sort");
  const falls = order ? order === "ascending" : isScore;
  const isEmpty = (row) => !(isScore ? row.cells[at].dataset.value : row.cells[at].textContent);
  rows.sort((a, b) => isEmpty(a) - isEmpty(b) || (falls ? -1 : 1) * compare(a.cells[at], b.cells[at]));
  for (const other of header.parentElement.cells) other.removeAttribute("aria-sort");
  for (const row of rows) row.classList.remove("first");
  header.setAttribute("aria-sort", falls ? "descending" : "ascending");
  table.tBodies[0].replaceChildren(...rows);
}

function filterBy(table, query) {
  const words = query.toLowerCase().split(/\s+/);
  for (const row of table.tBodies[0].rows) {
    const text = [...row.cells].map((cell) => (cell.dataset.value ? "" : cell.textContent)).join(" ").toLowerCase();
    row.hidden = !words.every((word) => text.includes(word));
  }
}

for (const table of document.querySelectorAll("table.sortable")) {
  if (table.tBodies[0].rows.length < 2) continue;
  for (const header of table.tHead.rows[0].cells) {
    const button = document.createElement("button");
    button.append(...header.childNodes);
    header.append(button);
    header.addEventListener("click", () => sortBy(table, header));
  }
  if (table.tBodies[0].rows.length < 4) continue;
  const filter = Object.assign(document.createElement("input"), { type: "search", placeholder: "Filter rows" });
  filter.setAttribute("aria-label", "Filter rows");
  filter.addEventListener("input", () => filterBy(table, filter.value));
  table.parentElement.before(filter);
}

// Not every browser opens the closed section that a link points into.
function openTarget() {
  const target = document.getElementById(location.hash.slice(1));
  target?.closest("details")?.setAttribute("open", "");
  target?.scrollIntoView();
}
addEventListener("hashchange", openTarget);
openTarget();
