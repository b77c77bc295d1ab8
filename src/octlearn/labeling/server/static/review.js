import {
  $, connectSidebar, createElement, DOUBLE_CLICK_MS, getImageUrl, handleShortcut, isBusy, isPressed, parameters, pollServer,
  runExclusively, sendRequest, setPressed, showMessage, showSelectedFindings, showSidebar, token,
} from "/static/common.js?token=TOKEN";

const FILTERS = ["needs review", "not checked", "corrected"];
const FIRST_RESULT_POLL_MS = 100;

let listedUnits = [];
// The unit on the screen, which is the only one that a key can label, and the index of its shown slice.
let unit = null;
let sliceIndex = 0;
let listRequestCount = 0;

const formatName = (item) => [item.patient || item.file, item.eye, item.visit].filter(Boolean).join(" · ");
const formatPercent = (value) => `${Math.round(100 * value)}%`;
const getScanUrl = (id) => (isPressed("heatmap") ? `/scans/${id}/heatmap?token=${token}` : getImageUrl(id));

function formatOutcome(item) {
  if (!item.checked) return item.prediction;
  return item.checked === item.prediction ? `✓ ${item.checked}` : `✓ ${item.checked} (was ${item.prediction})`;
}

function showState(state) {
  showSidebar({ ...state, classes: state.classes.map(({ name }) => ({ name })) });
  const names = [...FILTERS, ...state.classes.map(({ name }) => name)];
  if (names.length + 1 !== $("filter").length) {
    const selected = $("filter").value;
    $("filter").replaceChildren(new Option("all", ""), ...names.map((name) => new Option(name, name, false, name === selected)));
  }
}

async function refreshList() {
  const requestNumber = ++listRequestCount;
  const result = await sendRequest("/units", null, { selection: $("filter").value, search: $("search").value });
  if (requestNumber !== listRequestCount) return result;
  showState(result);
  const pending = result.predicted < result.total ? ` Predicting: ${result.predicted} done.` : "";
  const truncated = result.matches > result.units.length ? ` The first ${result.units.length} of ${result.matches} are listed.` : "";
  $("counts").textContent = `${result.checked} of ${result.total} checked.${pending}${truncated}`;
  if (JSON.stringify(result.units) !== JSON.stringify(listedUnits)) {
    listedUnits = result.units;
    $("units").replaceChildren(...listedUnits.map((item) => createElement("button", {
      value: item.id,
      className: item.checked ? "checked" : item.review ? "flagged" : "",
      // Enter must confirm, and not press this button again.
      onclick: (event) => (event.currentTarget.blur(), runExclusively(() => loadUnit(item.id))),
    }, formatName(item), createElement("small", {}, formatOutcome(item) + (item.review && !item.checked ? " · review" : "")))));
    markCurrentUnit();
  }
  return result;
}

function markCurrentUnit() {
  for (const button of $("units").children) button.ariaCurrent = String(Number(button.value) === unit?.id);
}

async function showUnit(shown, index = shown.best) {
  const isSameUnit = shown.id === unit?.id;
  unit = null;
  if (!isSameUnit) showSelectedFindings(null);
  const slice = shown.slices[index];
  $("scan").src = getScanUrl(slice.id);
  await $("scan").decode().catch(() => {
    $("scan").hidden = true;
    throw new Error("This scan can't be shown. Select another in the list.");
  });
  [unit, sliceIndex] = [shown, index];
  $("scan").hidden = false;
  Object.assign($("scan").dataset, { id: slice.id, unit: unit.id });
  $("title").textContent = formatName(unit);
  $("result").textContent = `${formatOutcome(unit)}, ${formatPercent(unit.confidence)}` + (unit.slices.length > 1 && unit.findings ? `. Seen: ${unit.findings}` : "");
  $("reason").textContent = unit.review && `Review: ${unit.review}`;
  $("confirm-text").textContent = `Confirm ${unit.checked || unit.prediction}`;
  $("about").textContent = (unit.slices.length > 1 ? `Slice ${slice.number || index + 1} (${index + 1} of ${unit.slices.length}): ` : "") + `${slice.finding} ${formatPercent(slice.probability)}`;
  $("probabilities").replaceChildren(...unit.slices.map(({ finding, probability }, other) => {
    const bar = createElement("span", { className: probability >= 0.5 ? "present" : "" });
    bar.style.height = formatPercent(probability);
    return createElement("div", { title: `${finding} ${formatPercent(probability)}`, className: other === index ? "current" : "", onclick: () => openSlice(other) }, bar);
  }));
  showVisits();
  markCurrentUnit();
  $("units").querySelector("[aria-current=true]")?.scrollIntoView({ block: "nearest" });
}

// The other visits are shown at the same relative position in their volumes.
function showVisits() {
  const position = unit.slices.length > 1 ? sliceIndex / (unit.slices.length - 1) : null;
  $("visits").replaceChildren(...unit.visits.map((visit) => createElement("figure", { onclick: () => runExclusively(() => loadUnit(visit.id)) },
    createElement("img", { alt: "Another visit", src: getScanUrl(visit.slices[position === null ? visit.best : Math.round(position * (visit.slices.length - 1))].id) }),
    createElement("figcaption", {}, `${visit.visit || "No date"}: ${formatOutcome(visit)}`))));
}

const loadUnit = async (id) => showUnit(await sendRequest(`/units/${id}`));
const openSlice = (index) => unit?.slices[index] && runExclusively(() => showUnit(unit, index));

function stepUnit(offset) {
  const next = listedUnits[listedUnits.findIndex(({ id }) => id === unit?.id) + offset];
  if (next) runExclusively(() => loadUnit(next.id));
}

function annotateUnit(annotation, click) {
  if (!unit) return;
  return runExclusively(async () => {
    const { id, checked } = unit;
    const name = formatName(unit);
    const position = listedUnits.findIndex((item) => item.id === id);
    const next = [...listedUnits.slice(position + 1), ...listedUnits].find((item) => !item.checked && item.id !== id);
    try {
      showMessage(`${name}: ${(await sendRequest(`/units/${id}`, { ...annotation, was: checked })).message}`);
    } catch (error) {
      if (error.status === 409) await loadUnit(id);
      throw new Error(`Not saved. ${error.message}`);
    }
    showSelectedFindings(null);
    await Promise.all([loadUnit(next?.id ?? id), refreshList()]);
  }, click?.detail ? DOUBLE_CLICK_MS : 0);
}

$("confirm").onclick = (event) => unit && annotateUnit(unit.checked === "ungradable" ? { status: unit.checked } : { label: unit.checked || unit.prediction }, event);
$("reject").onclick = (event) => annotateUnit({ status: "ungradable" }, event);
$("undo").onclick = (click) => runExclusively(async () => {
  const result = await sendRequest("/undo", {});
  showMessage(result.unit ? "Undone." : "Nothing to undo here.");
  await refreshList();
  if (result.unit) await showUnit(result.unit);
}, click.detail ? DOUBLE_CLICK_MS : 0);
$("heatmap").onclick = () => runExclusively(async () => {
  setPressed("heatmap", !isPressed("heatmap"));
  if (unit) await showUnit(unit, sliceIndex);
});
$("search").oninput = () => refreshList().catch((error) => showMessage(error.message, true));
$("filter").onchange = () => ($("filter").blur(), $("search").oninput());

function handleEnterInField(field) {
  field.blur();
  return runExclusively(async () => {
    if (field === $("new-class") && field.value.trim()) await sendRequest("/classes", { name: field.value });
    $("new-class").value = "";
    const { units } = await refreshList();
    if (field === $("search") && units.length) await loadUnit(units[0].id);
  });
}

const REPEATING_KEYS = {
  arrowleft: () => openSlice(sliceIndex - 1),
  arrowright: () => openSlice(sliceIndex + 1),
  arrowup: () => stepUnit(-1),
  arrowdown: () => stepUnit(1),
};

document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") return event.target.blur?.();
  if (event.target.matches("input, select")) {
    if (event.key === "Enter" && !event.isComposing) handleEnterInField(event.target);
  } else if (!(event.key === "Enter" && event.target.matches("a, #train"))) {
    handleShortcut(event, { enter: "confirm", h: "heatmap" }, REPEATING_KEYS);
  }
});
connectSidebar((label, click) => annotateUnit({ label }, click), showState);

await runExclusively(async () => {
  let state = await refreshList();
  while (!state.units.length && state.predicted < state.total && !state.problems.length) {
    await new Promise((resolve) => setTimeout(resolve, FIRST_RESULT_POLL_MS));
    state = await refreshList();
  }
  if (parameters.has("scan")) await showUnit(await sendRequest(`/scans/${parameters.get("scan")}/unit`));
  else if (state.units.length) await loadUnit(state.units[0].id);
  history.replaceState(null, "", `/?token=${token}`);
});
pollServer(async () => {
  await refreshList();
  if (!unit?.pending_visits) return;
  const { id, visits, pending_visits } = await sendRequest(`/units/${unit.id}`);
  if (isBusy || unit?.id !== id) return;
  Object.assign(unit, { visits, pending_visits });
  showVisits();
});
