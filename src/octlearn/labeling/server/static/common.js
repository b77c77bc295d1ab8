// Text from the server enters the page only through textContent.
export const parameters = new URLSearchParams(location.search);
export const token = parameters.get("token");
export const $ = (id) => document.getElementById(id);
const CLASS_KEYS = "1234567890abcdefijklnopqrtwyz";
export const DOUBLE_CLICK_MS = 500;
const POLL_INTERVAL_MS = 1000;

export let classes = [];
export let isBusy = false;
let awaitsReport = false;
// The findings that are selected for one label, or null while each class key saves at once.
let selectedFindings = null;
let saveLabel = () => {};

export function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

export const isPressed = (id) => $(id).ariaPressed === "true";
export const setPressed = (id, pressed) => ($(id).ariaPressed = String(pressed));
export const getImageUrl = (id, small = false) => `/scans/${id}/picture?small=${small}&token=${token}`;

export function showMessage(text, isError = false) {
  $("saved").textContent = text;
  $("saved").className = isError ? "failed" : "";
}

export async function sendRequest(path, body, query = {}) {
  const options = body && { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(`${path}?${new URLSearchParams({ ...query, token })}`, options).catch(() => null);
  if (!response || response.status === 403) {
    throw new Error("The server has stopped. Start it again and open its new address. Saved labels are safe.");
  }
  const result = await response.json();
  if (!response.ok) throw Object.assign(new Error(result.detail), { status: response.status });
  return result;
}

// Runs one action at a time, so that no input labels a scan that is not yet on the screen.
export async function runExclusively(action, minDurationMs = 0) {
  if (isBusy) return;
  document.body.ariaBusy = isBusy = true;
  const timeout = minDurationMs && new Promise((resolve) => setTimeout(resolve, minDurationMs));
  try {
    await action();
  } catch (error) {
    showMessage(error.message, true);
  } finally {
    await timeout;
    document.body.ariaBusy = isBusy = false;
  }
}

function showTraining(training) {
  $("training").textContent = training.text ?? "";
  $("train").hidden = false;
  $("train").disabled = training.state === "running";
  $("progress").hidden = training.state !== "running";
  if (training.fraction) $("progress").value = training.fraction;
  else $("progress").removeAttribute("value");
  $("report").hidden = !training.has_report;
  if (training.state === "done" && awaitsReport) {
    awaitsReport = false;
    $("report").click();
  }
}

// `createExtras` returns the further controls of a class's row.
export function showSidebar(state, createExtras = () => []) {
  if (JSON.stringify(state.classes) !== JSON.stringify(classes)) {
    classes = state.classes;
    $("classes").replaceChildren(...classes.flatMap(({ name, count }, index) => [
      createElement("button", { className: "class", value: name, onclick: (event) => selectClass(name, event) },
        createElement("kbd", {}, (CLASS_KEYS[index] ?? "").toUpperCase()), name, createElement("b", {}, count ?? "")),
      ...createExtras(name, index),
    ]));
    showSelectedFindings(selectedFindings);
  }
  const problems = [...state.problems, ...(state.training?.warnings ?? [])];
  $("problems").replaceChildren(...problems.map((text) => createElement("p", {}, text)));
  if (state.training) showTraining(state.training);
}

export function showSelectedFindings(findings) {
  selectedFindings = findings;
  setPressed("several", Boolean(findings));
  $("save-findings").hidden = !findings;
  for (const button of $("classes").querySelectorAll(".class")) button.ariaPressed = String(Boolean(findings?.has(button.value)));
}

function selectClass(name, click) {
  if (!selectedFindings) return saveLabel(name, click);
  if (!selectedFindings.delete(name)) selectedFindings.add(name);
  showSelectedFindings(selectedFindings);
}

function getShortcut(event) {
  const typed = event.key.toLowerCase();
  // On a French keyboard the digits need Shift, so the key's position counts.
  return "+-".includes(typed) ? typed : event.code.match(/^Digit(\d)$/)?.[1] ?? typed;
}

// `buttonKeys` maps keys to the ids of buttons, and `repeatingKeys` to actions that change no label.
export function handleShortcut(event, buttonKeys, repeatingKeys) {
  const key = getShortcut(event);
  const chosenClass = key.length === 1 && classes[CLASS_KEYS.indexOf(key)];
  const buttons = { m: "several", u: "undo", x: "reject", ...buttonKeys, ...(selectedFindings && { enter: "save-findings" }) };
  if (event.altKey) return;
  if (event.ctrlKey || event.metaKey) {
    if (key === "z" && !event.repeat) $("undo").click();
    return;
  }
  if (key in repeatingKeys) repeatingKeys[key]();
  // A key that is held down must not label scan after scan, not even Enter on a focused button.
  else if (event.repeat && key !== "tab") return event.preventDefault();
  else if (chosenClass) selectClass(chosenClass.name);
  else if (key in buttons) $(buttons[key]).click();
  else return;
  event.preventDefault();
}

export function connectSidebar(save, showState) {
  saveLabel = save;
  $("several").onclick = () => showSelectedFindings(selectedFindings ? null : new Set());
  $("save-findings").onclick = (event) => selectedFindings.size && saveLabel([...selectedFindings].join("; "), event);
  $("train").onclick = () => runExclusively(async () => {
    showState(await sendRequest("/train", {}));
    awaitsReport = true;
  });
}

export function pollServer(refresh) {
  let isPolling = false;
  setInterval(async () => {
    if (isBusy || isPolling) return;
    isPolling = true;
    await refresh().catch((error) => $("problems").replaceChildren(createElement("p", {}, error.message)));
    isPolling = false;
  }, POLL_INTERVAL_MS);
}
