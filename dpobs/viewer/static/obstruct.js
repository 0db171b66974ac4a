/** The tab that renders an obstruction over a photo whenever one of its controls changes. */

import {postAction} from "./api.js";
import {getElement, linkFile, showStatus} from "./dom.js";
import {restoreRenderedCapture} from "./restore.js";
import {runTask, state, subscribe, updateState} from "./store.js";

const NUMERIC_KEYS = ["distance", "density", "seed"];
const DEBOUNCE_MS = 150;

export function initializeObstructTab({renderFields}) {
  for (const key of NUMERIC_KEYS) {
    const {minimum: min, maximum: max, default: value} = renderFields[key];
    const input = Object.assign(getElement(key), {min, max, value});
    const slider = Object.assign(getElement(`${key}-slider`), {min, max, value});
    input.addEventListener("input", () => {
      if (input.validity.valid) slider.value = input.value;
      changeInputs({renderOptions: readOptions()});
    });
    slider.addEventListener("input", () => {
      input.value = slider.value;
      changeInputs({renderOptions: readOptions()});
    });
  }
  getElement("obstruction").value = renderFields.obstruction.default;
  getElement("obstruction").addEventListener("change", () => changeInputs({renderOptions: readOptions()}));
  getElement("photo").addEventListener("filechange", (event) => changeInputs({photo: event.detail}));
  getElement("obstruct-tab").addEventListener("click", () => {
    if (!state.rendering || state.rendering.error) requestRendering();
  });
  getElement("obstruct-form").addEventListener("submit", (event) => {
    event.preventDefault();
    // Rendering is deterministic, so a preview that has not arrived is requested again.
    restoreRenderedCapture(async (signal) => state.rendering?.value ?? postRender(state, signal));
  });
  updateState({renderOptions: readOptions()});
  subscribe(renderTab);
}

function readOptions() {
  const numbers = NUMERIC_KEYS.map((key) => [key, getElement(key).valueAsNumber]);
  return {obstruction: getElement("obstruction").value, ...Object.fromEntries(numbers)};
}

function findInvalidInput() {
  return NUMERIC_KEYS.map(getElement).find((input) => !input.validity.valid);
}

function changeInputs(changes) {
  updateState(changes);
  requestRendering();
}

function requestRendering() {
  if (findInvalidInput()) return; // such as the 0 on the way to typing 0.25
  runTask("rendering", async (signal) => {
    await new Promise((resolve) => setTimeout(resolve, DEBOUNCE_MS));
    return postRender(state, signal);
  });
}

function postRender({renderOptions, photo}, signal) {
  return postAction("render", renderOptions, {photo}, signal);
}

function renderTab({photo, rendering}) {
  getElement("photo").showFile(photo);
  linkFile(getElement("combined"), rendering?.value?.files.combined);
  linkFile(getElement("rendered-flicker"), rendering?.value?.files.flicker);
  showStatus(getElement("obstruct-status"), rendering?.error, rendering?.value?.description ?? describeProgress());
}

function describeProgress() {
  const input = findInvalidInput();
  if (!input) return "Rendering…";
  const numberType = input.step === "1" ? "an integer" : "a number";
  return `${input.labels[0].textContent}: enter ${numberType} from ${input.min} to ${input.max}`;
}
