// What is on the screen, and what keys and clicks do.
const $ = (id) => document.getElementById(id);
const MOST_LISTED = 100;
const SEEN_AFTER = 400; // milliseconds. A click any sooner after an item appears was meant for the one before.
const fold = (text) => text.normalize("NFD").replace(/\p{M}/gu, "").toLowerCase();
const names = classes.map(({ name }) => fold(name));
const described = classes.map(({ name, description }) => fold(`${name} ${description}`));

let view = "node"; // or "intro", or "answers"
let at = 0;
let appeared = -Infinity;
let listed = [];
let marked = -1;
let noteIsNew = true;
let digits = null; // Those that have just been pressed, and the card that they began on. A letter makes them a search.

function element(tag, text = "", className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

function button(text, action, className = "") {
  const made = element("button", text, className);
  onClick(made, action);
  return made;
}

function onClick(target, action) {
  target.addEventListener("mousedown", (event) => event.preventDefault()); // Leaving a field would redraw the target.
  target.addEventListener("click", (event) => {
    event.stopPropagation();
    digits = null;
    if (!event.detail || performance.now() - appeared > SEEN_AFTER) action();
    else appeared = performance.now();
  });
}

// Moving

function open(next, card = at) {
  view = state.name ? next : "intro";
  at = card;
  appeared = performance.now();
  update(() => (state.at = cards[at].ref));
  $("search").value = "";
  document.activeElement.blur();
  show();
  for (const panel of ["node", "classes"]) $(panel).scrollTop = 0;
  window.scrollTo(0, 0);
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

// Answering

function edit(fields) {
  change([[cards[at], fields]]);
  show();
}

function decide(label) {
  if (label === undefined) return;
  if (separator && ![noFit, unsure].includes(label)) return toggleTag(label);
  const card = cards[at];
  change([[card, { label }]]);
  $("last").textContent = `Item ${at + 1}: ${answerText(card)}`;
  step(1);
}

function toggleTag(name) {
  const chosen = namesIn(answerOf(cards[at]).label);
  const tags = classes.map((each) => each.name).filter((tag) => tag !== noFit && chosen.includes(tag) !== (tag === name));
  $("search").value = "";
  document.activeElement.blur();
  edit({ label: tags.join(separator) });
}

function toggleSecond(name) {
  if (name === undefined || name === noFit || separator) return;
  $("search").value = "";
  document.activeElement.blur();
  edit({ second: answerOf(cards[at]).second === name ? "" : name });
}

function withdraw(some) {
  const touched = some.filter((card) => answerOf(card).time);
  if (touched.length) change(touched.map((card) => [card, BLANK]));
  $("last").textContent = "";
  show();
}

function tick(twins, isTicked) {
  edit({ twins: { ...answerOf(cards[at]).twins, ...Object.fromEntries(twins.map(({ ref }) => [ref, isTicked])) } });
}

// A digit chooses at once. If a letter follows straight away, as in "3D printing", the choices are taken back.
function chooseByDigit(digit) {
  const begun = digits ?? { text: "", card: at, changes: 0 };
  const label = digit === "0" ? noFit : classes[listed[digit - 1]]?.name;
  const isChoice = view === "node" && label !== undefined;
  if (isChoice) decide(label);
  digits = { ...begun, text: begun.text + digit, changes: begun.changes + isChoice, time: performance.now() };
}

function startSearch(letter) {
  const text = digits?.text ?? "";
  const query = fold(text + letter);
  if (text && described.some((words) => words.includes(query))) {
    for (let count = 0; count < digits.changes; count++) travel("undo");
    undone.redo = [];
    $("last").textContent = "";
    open("node", digits.card);
    $("search").value = text;
  }
  if (view === "node" && letter.trim() + $("search").value) $("search").focus();
}

function save() {
  if (cards.some((card) => answerOf(card).time)) download();
  showProgress();
  if (view === "answers") showAnswers();
}

// Showing

function answerText(card) {
  const { label, second } = answerOf(card);
  const first = { [noFit]: "No class fits", [unsure]: "Cannot judge" };
  return label && (Object.hasOwn(first, label) ? first[label] : namesIn(label).join(" + ")) + (second && `, or else ${second}`);
}

function matching(shares) {
  const query = fold($("search").value).trim();
  const words = query.split(/\s+/);
  const inName = (number) => words.every((word) => names[number].includes(word));
  const distance = (number) => (!query || names[number] === query ? 0 : names[number].startsWith(query) ? 1 : inName(number) ? 2 : 3);
  return [...new Set([...shares.keys(), ...classes.keys()])]
    .filter((number) => words.every((word) => described[number].includes(word)))
    .sort((one, other) => distance(one) - distance(other));
}

function showClasses() {
  const shares = new Map(cards[at].likeliest);
  const { label, second } = answerOf(cards[at]);
  const found = matching(shares);
  const isSearching = document.activeElement === $("search");
  listed = found.slice(0, MOST_LISTED);
  const items = listed.map((number, place) => {
    const { name, description } = classes[number];
    const share = shares.has(number) ? `${Math.round(100 * shares.get(number))}%` : "";
    const item = element("li", "", namesIn(label).includes(name) ? "chosen" : "");
    item.append(element("kbd", place < 9 && !isSearching ? place + 1 : ""), element("span", name, "name"), element("span", share, "quiet"));
    const other = button("2nd", () => toggleSecond(name), name === second ? "second primary" : "second");
    item.append(Object.assign(other, { title: "It fits this class too", tabIndex: -1, disabled: Boolean(separator) || name === label || name === noFit }));
    if (description) item.append(element("small", description));
    item.style.setProperty("--share", share || "0%");
    onClick(item, () => decide(name));
    return item;
  });
  $("classes").replaceChildren(...items);
  const chosen = listed.findIndex((number) => classes[number].name === label);
  mark($("search").value ? 0 : separator ? -1 : label ? chosen : shares.size ? 0 : -1);
  showRest(found.length);
}

function showRest(found = matching(new Map()).length) {
  const { bottom } = $("classes").getBoundingClientRect();
  const below = [...$("classes").children].filter((item) => item.getBoundingClientRect().bottom > bottom + 2).length;
  const rest = below + found - listed.length;
  const counted = `${found} ${found === 1 ? "choice" : "choices"}`;
  $("more").textContent = !found ? "No class matches. Esc clears the search." : rest ? `${rest} more of ${counted}: scroll or search` : counted;
}

function mark(place) {
  marked = Math.min(place, listed.length - 1);
  [...$("classes").children].forEach((item, other) => item.classList.toggle("marked", other === marked));
  const list = $("classes");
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
  $("text").textContent = text || (title ? "" : "(no text)");
  $("linked").textContent = neighbours.length ? "Linked items, which may help" : "No linked items";
  $("neighbours").replaceChildren(...neighbours.map(mention));
  $("given-box").hidden = !given.length;
  const said = ({ by, label, second, note }) => `${by}: ${label}${second ? `, or else ${second}` : ""}${note ? ` (${note})` : ""}`;
  $("given").replaceChildren(...given.map((each) => element("li", said(each))));
  $("twins-box").hidden = !twins.length;
  const boxes = twins.map((twin) => {
    const item = mention(twin);
    const box = button(answer.twins[twin.ref] ? "✓" : "", () => tick([twin], !answer.twins[twin.ref]), "box");
    item.prepend(Object.assign(box, { role: "checkbox", ariaChecked: String(Boolean(answer.twins[twin.ref])), ariaLabel: twin.id }));
    return item;
  });
  $("twins").replaceChildren(...boxes);
  $("answer").textContent = answer.label ? `Your answer: ${answerText(card)}` : answer.second ? `Now choose the first class. Second: ${answer.second}` : separator ? "Choose every class that fits, then press Next" : "Choose a class";
  $("withdraw").disabled = !(answer.label || answer.second || answer.note);
  if ($("note").value !== answer.note) $("note").value = answer.note;
  showClasses();
}

function showAnswers() {
  const missing = cards.filter((card) => !answerOf(card).label).length;
  const advice = cards.some(isUnsaved) ? `Press Save, and send ${file} back.` : missing < cards.length ? `Send the newest ${file} back.` : "";
  $("summary").textContent = `${missing ? `Items with no answer: ${missing}.` : "Every item has an answer."} ${advice}`;
  const rows = cards.flatMap((card, place) => {
    const { label, note, twins } = answerOf(card);
    const row = (shown, number, remark) => {
      const cellsOfRow = [number, "", answerText(card), remark, isUnsaved(card) ? "unsaved" : ""];
      const made = element("tr");
      made.append(...cellsOfRow.map((text, column) => element("td", text, ["quiet", "item", "said", "note", "state"][column])));
      made.children[1].append(button((shown.title || shown.text || shown.id).slice(0, 120), () => open("node", place), "link"));
      made.dataset.id = shown.id;
      return made;
    };
    const own = row(card, place + 1, note);
    own.append(element("td"));
    if (label || note) own.lastChild.append(button("Withdraw", () => withdraw([card])));
    return [own, ...card.twins.filter(({ ref }) => label && twins[ref]).map((twin) => row(twin, "↳", ""))];
  });
  $("rows").replaceChildren(...rows);
}

function showProgress() {
  const answered = cards.filter((card) => answerOf(card).label).length;
  const unsaved = cards.filter(isUnsaved).length;
  Object.assign($("progress"), { max: cards.length, value: answered });
  $("count").textContent = `${answered} of ${cards.length} answered${state.name && ` by ${state.name}`}`;
  $("unsaved").textContent = unsaved ? `${unsaved} unsaved` : cards.some((card) => answerOf(card).time) ? `All saved in ${file}` : "";
  $("unsaved").className = unsaved ? "unsaved" : "quiet";
  $("save").disabled = !$("unsaved").textContent;
  $("notice").hidden = isKept;
  for (const direction of ["undo", "redo"]) $(direction).disabled = !undone[direction].length;
}

function show() {
  for (const [id, owner] of Object.entries({ intro: "intro", node: "node", choice: "node", answers: "answers" })) $(id).hidden = view !== owner;
  $("previous").disabled = view === "intro" || (view === "node" && !at);
  $("next").disabled = view !== "node";
  showProgress();
  if (view === "node") showNode(cards[at]);
  if (view === "answers") showAnswers();
  if (view === "intro" && document.activeElement !== $("name")) {
    $("name").value = state.name;
    $("name").focus({ preventScroll: true });
  }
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
  if (/^\d$/.test(key) && target !== $("search")) return () => chooseByDigit(key);
  if (key === "ArrowLeft") return isIdle && (() => step(-1));
  if (view !== "node") return null;
  const name = classes[listed[marked]]?.name;
  return {
    ArrowRight: isIdle && (() => step(1)),
    ArrowDown: () => mark(marked + 1),
    ArrowUp: () => mark(Math.max(0, marked - 1)),
    Enter: () => (shiftKey ? toggleSecond(name) : separator && name === undefined ? isIdle && step(1) : decide(name)),
    Escape: () => open("node"),
    Delete: target !== $("search") && (() => withdraw([cards[at]])),
    "?": isIdle && (() => decide(unsure)),
    "/": target !== $("search") && (() => $("search").focus()),
  }[key];
}

document.addEventListener("keydown", (event) => {
  if (event.isComposing || ["Shift", "CapsLock"].includes(event.key)) return;
  if (digits && performance.now() - digits.time > 2 * SEEN_AFTER) digits = null;
  const action = actionFor(event);
  if (action) {
    event.preventDefault();
    if (!event.repeat || event.key.startsWith("Arrow")) action(); // A held key must not label items unseen.
  } else if (/^.$/u.test(event.key) && !event.ctrlKey && !event.metaKey && !event.target.matches("input, button") && view !== "intro") {
    startSearch(event.key);
  }
  if (!/^\d$/.test(event.key)) digits = null;
});

for (const kind of ["input", "focus", "blur"]) $("search").addEventListener(kind, () => view === "node" && showClasses());
$("classes").addEventListener("scroll", () => showRest());
$("note").addEventListener("focus", () => (noteIsNew = true));
$("note").addEventListener("input", () => {
  (noteIsNew ? change : replace)([[cards[at], { note: $("note").value.replace(/\s/g, " ") }]]); // Undo takes it back whole.
  noteIsNew = false;
  showProgress();
});
$("note").addEventListener("blur", () => view === "node" && showNode(cards[at]));
$("intro").addEventListener("submit", (event) => {
  event.preventDefault();
  update(() => (state.name = $("name").value.trim().replace(/\s+/g, " ")));
  open("node");
});
const clicks = {
  previous: () => step(-1),
  next: () => step(1),
  undo: () => retrace("undo"),
  redo: () => retrace("redo"),
  none: () => decide(noFit),
  unsure: () => decide(unsure),
  withdraw: () => withdraw([cards[at]]),
  tick: () => tick(cards[at].twins, true),
  list: () => open(view === "answers" ? "node" : "answers"),
  help: () => open("intro"),
  restart: () => {
    withdraw(cards);
    open("intro", 0);
  },
};
for (const [id, action] of Object.entries(clicks)) onClick($(id), action);
$("save").addEventListener("click", ({ detail }) => {
  if (detail < 2) save();
  $("save").blur();
});
window.addEventListener("storage", (event) => {
  if (event.key !== STORE) return;
  restore();
  show();
});
window.addEventListener("beforeunload", (event) => cards.some(isUnsaved) && event.preventDefault());
restore();
const resumed = cards.findIndex(({ ref }) => ref === state.at);
open("node", resumed < 0 ? Math.max(0, cards.findIndex((card) => !answerOf(card).label)) : resumed);
