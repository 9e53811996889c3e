"use strict";

// A menu shows the parts of its data set that carry the chosen value, or all of them.
for (const menu of document.querySelectorAll("[data-choose]")) {
  const kind = menu.dataset.choose;
  const within = (selector) => menu.closest("article").querySelectorAll(selector);
  const choose = () => {
    for (const other of within(`[data-choose=${kind}]`)) other.value = menu.value;
    for (const part of within(`[data-${kind}]`)) {
      part.hidden = menu.value !== "" && part.dataset[kind] !== menu.value;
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

// A click enlarges a picture. The arrow keys then go along its row.
const dialog = document.querySelector("dialog");
let enlarged;
const enlarge = (figure) => {
  if (!figure) return;
  enlarged = figure;
  const { naturalWidth, naturalHeight } = figure.querySelector("img") ?? {};
  dialog.style.setProperty("--shape", naturalWidth / naturalHeight || 1);
  dialog.replaceChildren(figure.closest(".strip").firstElementChild.cloneNode(true), figure.cloneNode(true));
  if (!dialog.open) dialog.showModal();
};
for (const figure of document.querySelectorAll(".tiles figure:has(img)")) {
  figure.tabIndex = 0;
  figure.addEventListener("click", () => enlarge(figure));
  figure.addEventListener("keydown", (event) => event.key === "Enter" && enlarge(figure));
}
dialog.addEventListener("click", () => dialog.close());
addEventListener("keydown", ({ key }) => {
  if (dialog.open && key === "ArrowLeft") enlarge(enlarged.previousElementSibling);
  if (dialog.open && key === "ArrowRight") enlarge(enlarged.nextElementSibling);
});
