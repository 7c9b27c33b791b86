// On a narrow screen a wide table's rows become blocks, and each cell shows its column's name.
for (const { rows: [header, ...rows] } of document.querySelectorAll("table.wide")) {
  for (const cell of rows.flatMap((row) => [...row.cells])) {
    if (cell.colSpan === 1) cell.dataset.column = header.cells[cell.cellIndex].textContent;
  }
}

for (const run of document.querySelectorAll(".run")) {
  const sample = run.querySelector(".sample");
  const [search, kind, clear, count] = ["input", "select", ".clear", "output"].map((s) => sample.querySelector(s));
  const nodes = [...sample.querySelectorAll("details")].map((node) => [node, node.textContent.toLowerCase(), node.dataset.tags.split(" ")]);
  let chosen = {};

  const update = () => {
    const words = search.value.toLowerCase().split(/\s+/);
    for (const [node, text, tags] of nodes) {
      node.hidden = !(tags.includes(chosen.tag ?? kind.value) && words.every((word) => text.includes(word)));
    }
    const shown = nodes.filter(([node]) => !node.hidden).length;
    clear.hidden = !chosen.about;
    clear.textContent = `${chosen.about ?? ""} ✕`;
    count.textContent = chosen.tag ? `${shown} of its ${chosen.nodes} nodes` : `${shown} sampled nodes`;
  };

  search.addEventListener("input", update);
  kind.addEventListener("change", () => {
    chosen = {};
    update();
  });
  run.addEventListener("click", ({ target }) => {
    if (target.matches("button")) {
      chosen = { ...target.dataset };
      search.value = "";
      kind.selectedIndex = 0;
      update();
      sample.scrollIntoView();
    }
  });
  update();
}
