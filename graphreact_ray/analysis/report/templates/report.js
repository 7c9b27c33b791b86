for (const run of document.querySelectorAll(".run")) {
  const sample = run.querySelector(".sample");
  const [search, kind, clear, count] = ["input", "select", ".clear", "output"].map((s) => sample.querySelector(s));
  const nodes = [...sample.querySelectorAll("details")].map((node) => [node, node.textContent.toLowerCase()]);
  let chosen = {};

  const update = () => {
    const words = search.value.toLowerCase().split(/\s+/);
    for (const [node, text] of nodes) {
      node.hidden = !(
        words.every((word) => text.includes(word)) &&
        (!kind.value || node.dataset.kinds.split(" ").includes(kind.value)) &&
        ["predicted", "truth"].every((key) => !(key in chosen) || chosen[key] === node.dataset[key])
      );
    }
    clear.hidden = !chosen.about;
    clear.textContent = `${chosen.about ?? ""} ✕`;
    count.textContent = `${nodes.filter(([node]) => !node.hidden).length} of ${nodes.length} sampled nodes`;
  };

  search.addEventListener("input", update);
  kind.addEventListener("change", update);
  run.addEventListener("click", ({ target }) => {
    if (target.matches("button")) {
      chosen = { ...target.dataset };
      search.value = kind.value = "";
      update();
      sample.scrollIntoView();
    }
  });
  update();
}
