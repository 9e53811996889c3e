"use strict";

// A menu shows the parts of its section that carry the chosen value, or all of them.
for (const menu of document.querySelectorAll("[data-choose]")) {
  const choose = () => {
    for (const part of menu.closest("section").querySelectorAll("[data-choice]")) {
      part.hidden = menu.value !== "" && part.dataset.choice !== menu.value;
    }
  };
  menu.addEventListener("change", choose);
  choose();
  // After Back, a browser may restore a menu's choice once this has run, with no change event.
  addEventListener("pageshow", choose);
}

for (const heading of document.querySelectorAll(".sortable thead th")) {
  heading.addEventListener("click", () => {
    const reversed = { ascending: "descending", descending: "ascending" }[heading.ariaSort];
    for (const other of heading.parentElement.children) other.ariaSort = null;
    heading.ariaSort = reversed ?? heading.dataset.first ?? "ascending";
    const sign = heading.ariaSort === "ascending" ? 1 : -1;
    const body = heading.closest("table").tBodies[0];
    const rows = [...body.rows].sort((...pair) => {
      const [a, b] = pair.map((row) => row.cells[heading.cellIndex]);
      if ("value" in a.dataset) return sign * (a.dataset.value - b.dataset.value);
      return sign * a.textContent.localeCompare(b.textContent, "en", { numeric: true });
    });
    body.append(...rows);
  });
}

// Pointing at a name in a legend fades the other lines.
for (const entry of document.querySelectorAll(".legend li")) {
  const single = (on) => () => {
    for (const line of entry.closest("section").querySelectorAll("[data-line]")) {
      line.classList.toggle("faded", on && line.dataset.line !== entry.dataset.line);
    }
  };
  for (const event of ["pointerenter", "focus"]) entry.addEventListener(event, single(true));
  for (const event of ["pointerleave", "blur"]) entry.addEventListener(event, single(false));
}
