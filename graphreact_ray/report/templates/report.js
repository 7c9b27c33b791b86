// On a narrow screen a wide table's rows become blocks, and each cell shows its column's name.
for (const { rows: [header, ...rows] } of document.querySelectorAll("table.wide")) {
  for (const cell of rows.flatMap((row) => [...row.cells])) cell.dataset.column = header.cells[cell.cellIndex].textContent;
}

for (const button of document.querySelectorAll(".show-all")) {
  button.addEventListener("click", () => {
    for (const row of button.previousElementSibling.rows) row.hidden = false;
    button.remove();
  });
}

// A node that the page names opens in a dialog, so that the reader keeps their place.
const dialog = document.querySelector("dialog");
let shownRun;
document.addEventListener("click", ({ target }) => {
  if (target === dialog) dialog.close();
  const link = target.closest("[data-node]");
  if (!link) return;
  shownRun = link.closest(".run") ?? shownRun;
  const node = shownRun.querySelector(`details[data-number="${link.dataset.node}"]`);
  dialog.lastChild.replaceChildren(Object.assign(node.cloneNode(true), { hidden: false, open: true }));
  if (!dialog.open) dialog.showModal();
});

for (const run of document.querySelectorAll(".run")) {
  const sample = run.querySelector(".sample");
  const [search, kind, clear, count] = ["input", "select", ".clear", "output"].map((s) => sample.querySelector(s));
  const nodes = [...sample.querySelectorAll("details")].map((node) => [node, node.textContent.toLowerCase(), node.dataset.tags.split(" ")]);
  let chosen = {};

  const update = () => {
    const words = search.value.toLowerCase().split(/\s+/);
    const tag = chosen.tag ?? kind.value;
    for (const [node, text, tags] of nodes) node.hidden = !((!tag || tags.includes(tag)) && words.every((word) => text.includes(word)));
    const shown = nodes.filter(([node]) => !node.hidden).length;
    const all = Number(chosen.nodes ?? shown);
    clear.hidden = !chosen.about;
    clear.textContent = `${chosen.about ?? ""} ✕`;
    count.textContent = `${shown < all ? `${shown} of ` : ""}${all.toLocaleString("en")} ${all === 1 ? "node" : "nodes"}`;
  };

  search.addEventListener("input", () => {
    if (kind.value === "explained" && !chosen.tag) kind.value = ""; // A search goes through all that the report holds.
    update();
  });
  kind.addEventListener("change", () => {
    chosen = {};
    update();
  });
  run.addEventListener("click", ({ target }) => {
    if (!target.matches("[data-tag], .clear")) return;
    chosen = { ...target.dataset };
    search.value = "";
    kind.value = "";
    update();
    sample.scrollIntoView();
  });
  update();
}
