// What is on the screen, and what keys and clicks do. An answer never moves the page on: the person does.
const $ = (id) => document.getElementById(id);
const MOST_LISTED = 100;
const SEEN_AFTER = 400; // milliseconds. A click any sooner after an item appears was meant for the one before.
const fold = (text) => text.normalize("NFD").replace(/\p{M}/gu, "").toLowerCase();
const names = classes.map(({ name }) => fold(name));
const described = classes.map(({ name, description }) => fold(`${name} ${description}`));
const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
// A digit that begins a name, as in "3D printing", starts a search like any letter.
const shortcuts = new Set([..."0123456789"].filter((digit) => !names.some((name) => name.startsWith(digit))));

let view = "intro"; // or "node", or "answers"
let at = 0;
let appeared = -Infinity;
let listed = [];
let marked = -1; // The place in the list that Enter chooses. Only a search or an arrow key marks one.
let noteIsNew = true;

function element(tag, text = "", className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

function button(text, action, className = "") {
  const made = Object.assign(element("button", text, className), { type: "button" });
  onClick(made, action);
  return made;
}

const isMeant = (click) => click.detail < 2 && performance.now() - appeared > SEEN_AFTER;

function onClick(target, action, counts = isMeant) {
  target.addEventListener("mousedown", (event) => event.preventDefault()); // Leaving a field would redraw the target.
  target.addEventListener("click", (event) => {
    event.stopPropagation();
    if (counts(event)) action();
  });
}

// Moving

const firstUnanswered = () => cards.findIndex((card) => !answerOf(card).label);

function open(next, card = at) {
  view = person.name ? next : "intro";
  at = card;
  appeared = performance.now();
  history.replaceState({ key, round, name: person.name, ref: cards[at].ref }, "");
  $("name").value = person.name;
  leaveSearch();
  show();
  for (const panel of ["node", "classes"]) $(panel).scrollTop = 0;
  if (view === "intro") $("name").focus({ preventScroll: true });
}

function begin(name) {
  const isSame = placeOf(name) === placeOf(person.name);
  signIn(name);
  open("node", isSame ? at : Math.max(0, firstUnanswered()));
}

function step(by) {
  if (view !== "node") open("node");
  else if (at + by === cards.length) open("answers");
  else if (at + by >= 0) open("node", at + by);
}

function retrace(direction) {
  const card = travel(direction);
  if (card) open("node", cards.indexOf(card));
}

function leaveSearch() {
  $("search").value = "";
  document.activeElement.blur();
  marked = -1;
}

// Answering

function edit(fields, card = cards[at]) {
  change(card, fields);
  document.activeElement.blur();
  marked = -1;
  show();
}

function choose(name) {
  if (name === undefined) return;
  if (!separator || [noFit, unsure].includes(name)) return edit({ label: name });
  const chosen = namesIn(answerOf(cards[at]).label);
  const tags = classes.map((each) => each.name).filter((tag) => tag !== noFit && chosen.includes(tag) !== (tag === name));
  edit({ label: tags.join(separator) });
}

function toggleSecond(name) {
  if (name !== noFit && !separator) edit({ second: answerOf(cards[at]).second === name ? "" : name });
}

function clear(card) {
  if (answerOf(card).time) edit(BLANK, card);
}

function tick(twins, isTicked) {
  edit({ twins: { ...answerOf(cards[at]).twins, ...Object.fromEntries(twins.map(({ ref }) => [ref, isTicked])) } });
}

// Enter goes on only from an item that has an answer, so pressing it twice neither labels nor skips the next.
function enter(isSecond) {
  const name = classes[listed[marked]]?.name;
  if (name !== undefined) {
    leaveSearch();
    (isSecond ? toggleSecond : choose)(name);
  } else if (answerOf(cards[at]).label && listed.length && !isSecond) step(1);
}

function save() {
  if (answersToSave().length) download();
  show();
}

// Showing

const withSecond = (text, second) => text + (second ? `; also fits: ${second}` : "");

function answerText(card) {
  const { label, second } = answerOf(card);
  const words = new Map([[noFit, "No category fits"], [unsure, "I cannot tell"]]);
  return label && withSecond(words.get(label) ?? namesIn(label).join(" + "), second);
}

// What reviewers have said comes first, and then what the classifier suggests.
function matching({ given, likeliest }) {
  const query = fold($("search").value).trim();
  const words = query.split(/\s+/);
  const inName = (number) => words.every((word) => names[number].includes(word));
  const distance = (number) => (!query || names[number] === query ? 0 : names[number].startsWith(query) ? 1 : inName(number) ? 2 : 3);
  const said = given.flatMap(({ label }) => namesIn(label)).map((label) => classes.findIndex(({ name }) => name === label));
  return [...new Set([...said, ...likeliest.map(([number]) => number), ...classes.keys()])]
    .filter((number) => number >= 0 && words.every((word) => described[number].includes(word)))
    .sort((one, other) => distance(one) - distance(other));
}

function showClasses() {
  const shares = new Map(cards[at].likeliest);
  const { label, second } = answerOf(cards[at]);
  const isSearching = document.activeElement === $("search");
  listed = matching(cards[at]).slice(0, MOST_LISTED);
  const items = listed.map((number, place) => {
    const { name, description } = classes[number];
    const share = shares.has(number) ? `${Math.round(100 * shares.get(number))}%` : "";
    const item = element("li", "", namesIn(label).includes(name) ? "chosen" : "");
    const digit = shortcuts.has(`${place + 1}`) && !isSearching ? place + 1 : "";
    item.append(element("kbd", digit), element("span", name, "name"), element("span", share, "quiet"));
    const other = button("Also fits", () => toggleSecond(name), name === second ? "second primary" : "second");
    const isOffered = label && ![noFit, unsure, name].includes(label) && name !== noFit;
    if (!separator) item.append(Object.assign(other, { tabIndex: -1, disabled: !isOffered && name !== second }));
    if (description) item.append(element("small", description));
    item.style.setProperty("--share", share || "0%");
    onClick(item, () => choose(name));
    return item;
  });
  const { scrollTop } = $("classes");
  $("classes").replaceChildren(...items);
  $("classes").scrollTop = scrollTop;
  mark(marked);
  const isCut = $("classes").scrollHeight > $("classes").clientHeight + 2 || listed.length === MOST_LISTED;
  $("more").textContent = !listed.length ? "No category matches your search." : isCut ? "↓ Scroll or search to see more categories" : "";
}

function mark(place) {
  marked = Math.min(place, listed.length - 1);
  const list = $("classes");
  [...list.children].forEach((item, other) => item.classList.toggle("marked", other === marked));
  const item = list.children[marked];
  if (item) list.scrollTop = Math.min(item.offsetTop, Math.max(list.scrollTop, item.offsetTop + item.offsetHeight - list.clientHeight));
}

function mention({ id, title, text }) {
  const item = element("li", [title, text].filter(Boolean).join(". "));
  item.prepend(element("code", id));
  return item;
}

function showNode(card) {
  const { id, title, text, neighbours, twins, given } = card;
  const answer = answerOf(card);
  $("place").textContent = `Item ${at + 1} of ${cards.length}`;
  $("id").textContent = id;
  $("title").textContent = title;
  $("text").textContent = text || (title ? "" : "(This item has no text.)");
  $("linked").hidden = !neighbours.length;
  $("neighbours").replaceChildren(...neighbours.map(mention));
  $("given-box").hidden = !given.length;
  const said = ({ by, label, second, note }) => withSecond(`${by}: ${label}`, second) + (note ? ` (${note})` : "");
  $("given").replaceChildren(...given.map((each) => element("li", said(each))));
  $("twins-box").hidden = !twins.length;
  const boxes = twins.map((twin) => {
    const item = mention(twin);
    const box = button(answer.twins[twin.ref] ? "✓" : "", () => tick([twin], !answer.twins[twin.ref]), "box");
    item.prepend(Object.assign(box, { role: "checkbox", ariaChecked: String(Boolean(answer.twins[twin.ref])), ariaLabel: twin.id }));
    return item;
  });
  $("twins").replaceChildren(...boxes);
  const task = separator ? "Tick every category that fits" : answer.second ? "Now choose the best category" : "Choose a category";
  $("answer").textContent = answer.label ? `Your answer: ${answerText(card)}` : task;
  $("clear").disabled = !(answer.label || answer.second || answer.note);
  $("next").firstChild.textContent = answer.label ? "Next " : "Skip ";
  $("next").lastChild.textContent = answer.label ? "Enter" : "→";
  if ($("note").value !== answer.note) $("note").value = answer.note;
  showClasses();
}

function showAnswers() {
  const missing = cards.length - countAnswered();
  const others = answersOffPage().filter(({ label }) => label).length;
  const toSave = answersToSave();
  $("summary").textContent = [
    missing ? `${counted(missing, "item")} left to answer.` : "Every item has an answer.",
    others ? `The file also holds ${counted(others, "answer")} from an earlier version of this page.` : "",
    toSave.some(isUnsaved) ? "Press Save, and send the file back." : toSave.length ? "Send back the file that you saved last." : "",
  ].join(" ");
  const rows = cards.flatMap((card, place) => {
    const answer = answerOf(card);
    const row = (shown, number, remark) => {
      const cellsOfRow = [number, "", answerText(card), remark, toSave.includes(answer) && isUnsaved(answer) ? "not saved yet" : ""];
      const made = element("tr");
      made.append(...cellsOfRow.map((text, column) => element("td", text, ["quiet", "item", "said", "note", "state"][column])));
      made.children[1].append(button((shown.title || shown.text || shown.id).slice(0, 120), () => open("node", place), "link"));
      made.dataset.id = shown.id;
      return made;
    };
    return [row(card, place + 1, answer.note), ...card.twins.filter(({ ref }) => answer.label && answer.twins[ref]).map((twin) => row(twin, "↳", ""))];
  });
  $("rows").replaceChildren(...rows);
}

function showIntro() {
  const others = everyone().filter(({ name }) => name !== person.name);
  const resume = (each) => button(`I am ${each.name} (${counted(countAnswered(each), "answer")})`, () => begin(each.name));
  $("people").replaceChildren(...others.map(resume));
  $("renaming").hidden = !stored(person.name);
}

function showProgress() {
  const toSave = answersToSave();
  const unsaved = toSave.filter(isUnsaved).length;
  Object.assign($("progress"), { max: cards.length, value: countAnswered() });
  $("count").textContent = person.name && `${countAnswered()} of ${cards.length} answered by ${person.name}`;
  $("unsaved").textContent = unsaved ? `${counted(unsaved, "answer")} not saved yet` : toSave.length ? "All saved to your downloads" : "";
  $("unsaved").className = unsaved ? "unsaved" : "quiet";
  $("save").disabled = !toSave.length;
  $("gap").disabled = !person.name || firstUnanswered() < 0;
  $("notice").hidden = isKept;
  for (const direction of ["undo", "redo"]) $(direction).disabled = !undone[direction].length;
}

function show() {
  for (const [id, owner] of Object.entries({ intro: "intro", node: "node", choice: "node", answers: "answers" })) $(id).hidden = view !== owner;
  for (const id of ["list", "help", "other"]) $(id).disabled = !person.name;
  $("previous").disabled = view === "intro" || (view === "node" && !at);
  $("next").disabled = view !== "node";
  $("next").className = view === "node" && answerOf(cards[at]).label ? "primary" : "";
  showProgress();
  ({ intro: showIntro, answers: showAnswers, node: () => showNode(cards[at]) })[view]();
}

// Keys

function actionFor({ key, code, ctrlKey, metaKey, altKey, shiftKey, target }) {
  const isIdle = !target.matches("input") || (target === $("search") && !target.value);
  if (ctrlKey || metaKey) {
    const letter = /^[a-z]$/i.test(key) ? key.toLowerCase() : code.replace("Key", "").toLowerCase(); // in any layout
    const own = { s: save, z: isIdle && (() => retrace(shiftKey ? "redo" : "undo")), y: isIdle && (() => retrace("redo")) };
    return !altKey && Object.hasOwn(own, letter) && own[letter];
  }
  if (altKey || view === "intro" || (["Enter", " "].includes(key) && target.matches("button"))) return null;
  if (target === $("note")) return ["Enter", "Escape"].includes(key) && (() => target.blur());
  if (key === "ArrowLeft") return isIdle && (() => step(-1));
  if (view !== "node") return null;
  if (shortcuts.has(key) && target !== $("search")) return () => choose(key === "0" ? noFit : classes[listed[key - 1]]?.name);
  return {
    ArrowRight: isIdle && (() => step(1)),
    ArrowDown: () => mark(marked + 1),
    ArrowUp: () => mark(Math.max(0, marked - 1)),
    Enter: () => enter(shiftKey),
    Escape: () => open("node"),
    Delete: target !== $("search") && (() => clear(cards[at])),
    "?": isIdle && (() => choose(unsure)),
    "/": target !== $("search") && (() => $("search").select()),
  }[key];
}

document.addEventListener("keydown", (event) => {
  if (event.isComposing) return;
  const action = actionFor(event);
  if (action) {
    event.preventDefault();
    if (!event.repeat || event.key.startsWith("Arrow")) action();
  } else if (/^\S$/u.test(event.key) && !event.ctrlKey && !event.metaKey && !event.target.matches("input") && view === "node") {
    $("search").select();
  }
});

for (const kind of ["input", "focus", "blur"]) {
  $("search").addEventListener(kind, () => {
    marked = kind !== "blur" && $("search").value.trim() ? 0 : -1;
    if (view === "node") showClasses();
  });
}
$("note").addEventListener("focus", () => (noteIsNew = true));
$("note").addEventListener("input", () => {
  (noteIsNew ? change : replace)(cards[at], { note: $("note").value.replace(/\s/g, " ") }); // Undo takes it back whole.
  noteIsNew = false;
  show();
});
$("name").addEventListener("input", () => $("name").setCustomValidity(""));
$("intro").addEventListener("submit", (event) => {
  event.preventDefault();
  const name = $("name").value.replace(/[\s|]+/g, " ").trim();
  if (event.submitter === $("rename")) {
    if (stored(name) && placeOf(name) !== placeOf(person.name)) {
      $("name").setCustomValidity(`${name} has other answers here. Choose another spelling.`);
      return $("name").reportValidity();
    }
    rename(name);
  }
  begin(name);
});

const always = () => true;
onClick($("previous"), () => step(-1), always);
onClick($("undo"), () => retrace("undo"), always);
onClick($("redo"), () => retrace("redo"), always);
onClick($("next"), () => step(1), (click) => answerOf(cards[at]).label || isMeant(click));
onClick($("save"), save, (click) => click.detail < 2);
const clicks = {
  none: () => choose(noFit),
  unsure: () => choose(unsure),
  clear: () => clear(cards[at]),
  tick: () => tick(cards[at].twins, true),
  gap: () => open("node", firstUnanswered()),
  list: () => open(view === "answers" ? "node" : "answers"),
  help: () => open("intro"),
  other: () => begin(""),
};
for (const [id, action] of Object.entries(clicks)) onClick($(id), action);
window.addEventListener("storage", (event) => {
  if (!event.key?.startsWith(STORE)) return;
  restore();
  show();
});
window.addEventListener("beforeunload", (event) => answersToSave().some(isUnsaved) && event.preventDefault());

// Only a reload goes on as the same person. Whoever opens the page says who they are.
const reloaded = performance.getEntriesByType("navigation")[0]?.type === "reload" && history.state?.key === key ? history.state : { name: "" };
signIn(reloaded.name);
const resumed = cards.findIndex(({ ref }) => ref === reloaded.ref);
open("node", Math.max(0, resumed < 0 || reloaded.round !== round ? firstUnanswered() : resumed));
