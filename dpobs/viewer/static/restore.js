/** The controls, requests and messages of the Restore tab. */

import {postAction} from "./api.js";
import {cloneTemplate, getElement, linkFile, showStatus} from "./dom.js";
import {EMPTY_CAPTURE, isPending, runTask, state, subscribe, updateState} from "./store.js";

const FILE_FIELDS = Object.keys(EMPTY_CAPTURE.files);
const DECODING_KEYS = Object.keys(EMPTY_CAPTURE.decoding);
const SELECT_KEYS = ["model", "baseline", "metadata"];
const LEVELS_NOTE = "; the file keeps the input's levels, so it looks dark or clipped";

export function initializeRestoreTab({models, samples}) {
  for (const name of samples) getElement("samples").append(createSampleButton(name));
  for (const id of ["model", "baseline"]) getElement(id).append(...createModelGroups(models));

  for (const field of FILE_FIELDS) {
    getElement(field).addEventListener("filechange", (event) => setFile(field, event.detail));
  }
  for (const key of SELECT_KEYS) {
    getElement(key).addEventListener("change", (event) => updateState({[key]: event.target.value}));
  }
  for (const key of DECODING_KEYS) {
    getElement(key).addEventListener("change", (event) => {
      // Decoding can change the image's size, which invalidates the coordinates of the strokes.
      updateState({decoding: {...state.decoding, [key]: event.target.value}, strokes: []});
      requestPreview();
    });
  }
  getElement("swap").addEventListener("change", (event) => updateState({swap: event.target.checked}));
  getElement("strength").addEventListener("input", (event) => updateState({strength: event.target.valueAsNumber}));
  getElement("strength").addEventListener("change", () => {
    if (state.files.left) requestResults();
  });
  getElement("restore-form").addEventListener("submit", (event) => {
    event.preventDefault();
    requestResults();
  });
  subscribe(renderControls);
  subscribe(renderOutputs);
}

/** Replace the capture by the reply of `renderCapture(abortSignal)`, and restore it. `sample` is its preset's name. */
export async function restoreRenderedCapture(renderCapture, sample = null) {
  updateState({...EMPTY_CAPTURE, tab: "restore", sample, results: null});
  const reply = await runTask("loading", renderCapture);
  if (!reply) return;
  const {left, right} = reply.files;
  updateState({files: {left, right, image: null}, renderDescription: reply.description});
  requestPreview();
  requestResults();
}

function setFile(field, file) {
  const isRendered = Boolean(state.renderDescription || state.loading);
  const replacesView = field !== "image" && state.files[field] !== null;
  // A rendered view matches no uploaded file, so both views are dropped together.
  const files = {...(isRendered ? EMPTY_CAPTURE : state).files, [field]: file};
  updateState({...(isRendered || replacesView ? EMPTY_CAPTURE : {strokes: []}), files});
  requestPreview();
}

function requestPreview() {
  const {files, decoding} = state;
  if (files.left) runTask("preview", (signal) => postAction("preview", decoding, files, signal));
}

function requestResults() {
  if (isPending(state.loading)) return; // the capture is restored when it arrives
  if (state.preview?.error) requestPreview();
  const {files, decoding, swap, metadata, model, baseline, strength, strokes} = state;
  const options = {decoding: {...decoding, swap, metadata}, strength, strokes};
  const models = baseline ? [model, baseline] : [model];
  runTask("results", async (signal) => {
    const results = [];
    for (const model of models) {
      const result = await postAction("restore", {...options, model}, files, signal).catch((cause) => {
        throw baseline ? new Error(`${model}: ${cause.message}`, {cause}) : cause;
      });
      results.push(result);
    }
    return results;
  });
}

function createSampleButton(name) {
  const button = Object.assign(document.createElement("button"), {type: "button", textContent: name});
  const renderSample = (signal) => postAction("sample", {name}, {}, signal);
  button.addEventListener("click", () => restoreRenderedCapture(renderSample, name));
  return button;
}

function createModelGroups(models) {
  return [...Map.groupBy(models, (model) => model.group)].map(([label, entries]) => {
    const group = Object.assign(document.createElement("optgroup"), {label});
    group.append(...entries.map(({name, purpose}) => new Option(`${name}: ${purpose}`, name)));
    return group;
  });
}

function renderControls(state) {
  for (const button of getElement("samples").querySelectorAll("button")) {
    button.ariaPressed = button.textContent === state.sample;
  }
  for (const field of FILE_FIELDS) getElement(field).showFile(state.files[field]);
  for (const key of SELECT_KEYS) getElement(key).value = state[key];
  for (const key of DECODING_KEYS) getElement(key).value = state.decoding[key];
  getElement("swap").checked = state.swap;
  getElement("strength").value = state.strength;
  getElement("strength-value").value = `${Math.round(100 * state.strength)}%`;

  // The summary lists the options that are set, since the section may be collapsed.
  const overrides = Object.entries({...state.decoding, metadata: state.metadata}).filter(([, value]) => value);
  const overrideList = overrides.map(([key, value]) => `${key}=${value}`).join(", ");
  getElement("advanced-summary").textContent = `Decoding and metadata${overrideList && `: ${overrideList}`}`;
}

function renderOutputs(state, previous) {
  const error = state.results?.error ?? state.loading?.error ?? state.preview?.error;
  showStatus(getElement("restore-status"), error, describeProgress(state));

  const results = state.results?.value ?? [];
  if (state.results !== previous.results) {
    const container = getElement("results");
    for (const link of container.querySelectorAll("a")) linkFile(link, undefined, "href");
    container.replaceChildren(...results.map(createResultElement));
  }
  const [result] = results;
  for (const id of ["mask", "disparity", "flicker"]) linkFile(getElement(id), result?.files[id]);
  getElement("mask-caption").textContent = result ? `Mask of ${result.model}` : "";
  const descriptions = [state.renderDescription, result && `Views decoded as ${result.decoding}`];
  getElement("capture-description").textContent = descriptions.filter(Boolean).join(". ");
}

function describeProgress({loading, preview, results, model, baseline}) {
  if (isPending(loading)) return "Rendering the capture…";
  if (isPending(results)) return `Restoring with ${model}${baseline && ` and ${baseline}`}…`;
  if (isPending(preview)) return "Reading the files…";
  return preview && !results ? "Not restored yet. Click Remove obstructions." : "";
}

function createResultElement(result) {
  const element = cloneTemplate("result-template");
  const message = element.querySelector(".message");
  message.classList.toggle("warning", result.suggestsSwap || !result.foundObstruction);
  message.querySelector("strong").textContent = `${result.model}:`;
  message.querySelector("span").textContent = result.summary;

  const swapButton = message.querySelector("button");
  swapButton.hidden = !result.suggestsSwap;
  swapButton.addEventListener("click", () => {
    updateState({swap: !state.swap});
    requestResults();
  });

  const link = element.querySelector("a");
  linkFile(link, result.files.download, "href");
  link.download = result.files.download.name;
  link.textContent = `Download ${link.download}`;
  const levelsNote = result.isBrightened ? LEVELS_NOTE : "";
  element.querySelector(".note span").textContent = `(${result.format}${levelsNote})`;
  return element;
}
