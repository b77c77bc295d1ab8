import {
  $, classes, connectSidebar, createElement, DOUBLE_CLICK_MS, getImageUrl, handleShortcut, isBusy, isPressed, parameters,
  pollServer, runExclusively, sendRequest, setPressed, showMessage, showSelectedFindings, showSidebar, token,
} from "/static/common.js?token=TOKEN";

const NUM_NEIGHBORS = 3;

let scan = null;
let hasJustAddedClass = false;
let editedClass = null;
let pan = { x: 0, y: 0 };
// The ids of the scans that Back and Next lead to, nearest last.
const backStack = [];
const forwardStack = [];

const formatAnnotation = (item) => (item.label || item.status) + (item.label_of === "volume" ? " (whole volume)" : "");

function showState(state) {
  showSidebar(state, (name, index) => [
    createElement("button", { title: "Rename or remove", ariaLabel: `Edit class ${index + 1}`, onclick: () => editClass(name) }, "✎"),
  ]);
  $("skipped").textContent = state.skipped;
  $("ungradable").textContent = state.ungradable;
}

function showProgress({ curve, advice }) {
  $("learning").hidden = !advice;
  $("advice").textContent = advice ?? "";
  const last = curve?.at(-1);
  const formatPercent = (value) => `${Math.round(100 * value)}%`;
  $("accuracy").textContent = last ? `Cross-validated: ${formatPercent(last.value)} (${formatPercent(last.low)} to ${formatPercent(last.high)})` : "";
  $("curve").style.display = curve?.length > 1 ? "" : "none";
  if (!last) return;
  const formatPoints = (points, part) => points.map((point) => `${34 + 252 * point.labels / last.labels},${58 - 54 * point[part]}`).join(" ");
  $("curve-line").setAttribute("points", formatPoints(curve, "value"));
  $("curve-band").setAttribute("points", `${formatPoints(curve, "high")} ${formatPoints([...curve].reverse(), "low")}`);
  $("curve-end").textContent = `${last.labels} labels`;
}

// "Whole volume" and selected findings never carry over to another scan.
async function showScan(shown, wholeVolume = false) {
  scan = null;
  showSelectedFindings(null);
  showGallery(false);
  $("empty").hidden = Boolean(shown);
  $("hints").textContent = "";
  if (shown) {
    $("scan").src = getImageUrl(shown.id);
    await $("scan").decode().catch(() => {
      $("scan").hidden = true;
      throw new Error("This scan can't be shown. Press Next to go on.");
    });
  }
  scan = shown;
  $("scan").hidden = !scan;
  $("scan").dataset.id = scan?.id ?? "";
  const slices = scan?.slices.length > 1 ? scan.slices : [];
  const index = slices.indexOf(scan?.id);
  $("strip").replaceChildren(...slices.slice(Math.max(0, index - NUM_NEIGHBORS), index + NUM_NEIGHBORS + 1).map((id) =>
    createElement("img", { src: getImageUrl(id, true), alt: "Nearby slice", className: id === scan.id ? "current" : "", onclick: () => openSlice(id) })));
  $("whole").disabled = !slices.length;
  setPressed("whole", wholeVolume && slices.length > 0);
  $("back").disabled = !backStack.length;
  $("next").disabled = !forwardStack.length && !(scan && formatAnnotation(scan));
  $("about").textContent = [
    slices.length && `Slice ${index + 1} of ${slices.length} (← →)`,
    scan && formatAnnotation(scan) && `Now: ${formatAnnotation(scan)}`,
    scan?.volume_labels.length && scan.label_of !== "volume" && `Volume: ${scan.volume_labels.join(", ")}`,
  ].filter(Boolean).join(" · ");
  await showHints();
}

async function showHints() {
  const hints = scan && isPressed("hint") && (await sendRequest(`/scans/${scan.id}/hints`));
  $("hints").textContent = hints ? `${hints.name}; guess: ${hints.guess || "none yet"}` : "";
}

const loadScan = async (id, wholeVolume) => showScan(await sendRequest(`/scans/${id}`), wholeVolume);
const openSlice = (id) => runExclusively(() => loadScan(id));

function openCard(card) {
  return runExclusively(async () => {
    if (scan) backStack.push(scan.id);
    forwardStack.length = 0;
    await loadScan(card.id, card.label_of === "volume");
  });
}

async function loadOfferedScan() {
  const result = await sendRequest("/next");
  showState(result);
  await showScan(result.scan);
}

function goBack() {
  return runExclusively(async () => {
    if (!backStack.length) return;
    if (scan) forwardStack.push(scan.id);
    await loadScan(backStack.pop());
  });
}

function goForward() {
  return runExclusively(async () => {
    if (scan) backStack.push(scan.id);
    await (forwardStack.length ? loadScan(forwardStack.pop()) : loadOfferedScan());
  });
}

// After a mouse click, input is ignored for the length of a double click, whose second half would label the next scan.
function annotateScan(annotation, click) {
  if (!scan || isPressed("browse")) return;
  return runExclusively(async () => {
    showMessage("Saving…");
    let result;
    try {
      const body = { ...annotation, whole_volume: isPressed("whole"), was: [scan.label, scan.status] };
      result = await sendRequest(`/scans/${scan.id}`, body);
    } catch (error) {
      if (error.status === 409) await loadScan(scan.id);
      throw new Error(`Not saved. ${error.message}`);
    }
    showMessage(result.message);
    backStack.push(scan.id);
    forwardStack.length = 0;
    resetZoom();
    showState(result);
    await showScan(result.scan);
  }, click?.detail ? DOUBLE_CLICK_MS : 0);
}

function undoAnnotation(click) {
  return runExclusively(async () => {
    const result = await sendRequest("/undo", {});
    showMessage(result.scan ? "Undone." : "Nothing to undo.");
    showState(result);
    if (!result.scan) return;
    if (backStack.at(-1) === result.scan.id) backStack.pop();
    await showScan(result.scan);
  }, click?.detail ? DOUBLE_CLICK_MS : 0);
}

function stepSlice(offset) {
  const id = scan?.slices[scan.slices.indexOf(scan.id) + offset];
  if (id !== undefined && !isPressed("browse")) openSlice(id);
}

function showGallery(isVisible) {
  setPressed("browse", isVisible);
  $("gallery").hidden = !isVisible;
  $("viewer").hidden = isVisible;
}

async function fillGallery() {
  const search = $("search").value;
  const cards = await sendRequest("/gallery", null, { search });
  if (search !== $("search").value) return;
  const selected = $("filter").value;
  const names = [...new Set(cards.map((card) => card.label || card.status))].sort();
  $("filter").replaceChildren(new Option("all", ""), ...names.map((name) => new Option(name, name, false, name === selected)));
  $("cards").replaceChildren(...cards.filter((card) => ["", card.label || card.status].includes($("filter").value)).map((card) =>
    createElement("button", { onclick: () => openCard(card) },
      createElement("img", { loading: "lazy", alt: "", src: getImageUrl(card.id, true) }), formatAnnotation(card))));
}

function editClass(name) {
  editedClass = $("class-name").value = name;
  $("class-error").textContent = "";
  $("class-editor").showModal();
  $("class-name").select();
}

function renameClass(name) {
  return runExclusively(async () => {
    try {
      showState(await sendRequest("/classes", { name, old_name: editedClass }));
    } catch (error) {
      $("class-error").textContent = error.message;
      return;
    }
    $("class-editor").close();
    if (isPressed("browse")) await fillGallery();
    else if (scan) await loadScan(scan.id);
  });
}

function applyViewSettings() {
  const zoom = $("zoom").valueAsNumber;
  const clampShift = (shift, size) => Math.max(-(zoom - 1) / 2 * size, Math.min((zoom - 1) / 2 * size, shift));
  pan = { x: clampShift(pan.x, $("stage").clientWidth), y: clampShift(pan.y, $("stage").clientHeight) };
  $("scan").style.transform = `translate(${pan.x}px, ${pan.y}px) scale(${zoom})`;
  $("scan").style.filter = `brightness(${$("brightness").value}) contrast(${$("contrast").value})`;
}

function multiplyZoom(factor) {
  $("zoom").value = $("zoom").valueAsNumber * factor;
  applyViewSettings();
}

const resetZoom = () => multiplyZoom(0);

// A keydown handler that returns false cancels the key, so these listeners are never `onkeydown` expressions.
function handleEnter(id, handler) {
  $(id).addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.isComposing) return;
    event.preventDefault();
    handler();
  });
}

$("tools").oninput = applyViewSettings;
$("reset").onclick = () => {
  $("contrast").value = $("brightness").value = 1;
  resetZoom();
};
$("stage").onwheel = (event) => {
  event.preventDefault();
  multiplyZoom(event.deltaY < 0 ? 1.15 : 1 / 1.15);
};
$("stage").onpointermove = (event) => {
  if (!event.buttons) return;
  pan = { x: pan.x + event.movementX, y: pan.y + event.movementY };
  applyViewSettings();
};
$("skip").onclick = (event) => annotateScan({ status: "skipped" }, event);
$("reject").onclick = (event) => annotateScan({ status: "ungradable" }, event);
$("whole").onclick = () => setPressed("whole", !isPressed("whole"));
$("undo").onclick = undoAnnotation;
$("back").onclick = goBack;
$("next").onclick = goForward;
$("filter").onchange = $("search").oninput = () => fillGallery().catch((error) => showMessage(error.message, true));
$("browse").onclick = () => runExclusively(async () => {
  showGallery(!isPressed("browse"));
  if (isPressed("browse")) await fillGallery();
});
$("hint").onclick = () => runExclusively(async () => {
  setPressed("hint", !isPressed("hint"));
  await showHints();
});
$("rename-class").onclick = () => renameClass($("class-name").value);
$("remove-class").onclick = () => renameClass("");
$("close-editor").onclick = () => $("class-editor").close();
handleEnter("class-name", () => renameClass($("class-name").value));
// The field keeps the focus after Enter, so that the letters of a further class are never taken for shortcuts.
handleEnter("new-class", async () => {
  const name = $("new-class").value;
  $("new-class").value = "";
  if (!name.trim()) return $("new-class").blur();
  hasJustAddedClass = true;
  document.body.ariaBusy = true;
  try {
    showState(await sendRequest("/classes", { name }));
    showMessage("Type another class, or press a class's number.");
  } catch (error) {
    showMessage(error.message, true);
  }
  document.body.ariaBusy = isBusy;
});
$("new-class").onpointerdown = $("new-class").onblur = () => {
  hasJustAddedClass = false;
};

const BUTTON_KEYS = { s: "skip", v: "whole", g: "browse", h: "hint", pageup: "back", pagedown: "next" };
const REPEATING_KEYS = {
  arrowleft: () => stepSlice(-1),
  arrowright: () => stepSlice(1),
  "+": () => multiplyZoom(1.25),
  "-": () => multiplyZoom(0.8),
};

function belongsToFocusedControl(event) {
  if (event.target.matches("input[type=range]")) return /^(Arrow|Page|Home$|End$)/.test(event.key);
  if (event.target === $("new-class") && hasJustAddedClass && !event.target.value) {
    // A number or an arrow starts the labeling, unless class names begin with digits too.
    const isClassNumber = /^[1-9]$/.test(event.key) && !classes.some(({ name }) => /^\d/.test(name));
    if (isClassNumber || event.key.startsWith("Arrow")) event.target.blur();
    return document.activeElement === event.target;
  }
  return event.target.matches("input, select") || $("class-editor").open;
}

document.addEventListener("keydown", (event) => {
  if (event.key === "Escape" && !$("class-editor").open) return event.target.blur?.();
  if (!belongsToFocusedControl(event)) handleShortcut(event, BUTTON_KEYS, REPEATING_KEYS);
});
connectSidebar((label, click) => annotateScan({ label }, click), showState);

await runExclusively(async () => {
  if (parameters.has("scan")) {
    showState(await sendRequest("/state"));
    const linked = await sendRequest(`/scans/${parameters.get("scan")}`);
    await showScan(linked, linked.label_of === "volume");
    history.replaceState(null, "", `/?token=${token}`);
  } else {
    await loadOfferedScan();
  }
  if (!classes.length) $("new-class").focus();
});
pollServer(async () => {
  const state = await sendRequest("/state");
  if (!isBusy) showState(state);
  showProgress(await sendRequest("/progress"));
});
