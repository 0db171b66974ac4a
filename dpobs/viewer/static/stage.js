/** The image area of the Restore tab: the divider, zooming, panning and the brush. */

import {getElement, linkFile} from "./dom.js";
import {state, subscribe, updateState} from "./store.js";

const stage = getElement("stage");
const frame = getElement("frame");
const viewport = getElement("viewport");
const canvas = getElement("canvas");
const divider = getElement("divider");
const overlay = getElement("strokes");

export function initializeStage() {
  getElement("zoom-fit").addEventListener("click", () => updateState({isZoomed: false}));
  getElement("zoom-full").addEventListener("click", () => updateState({isZoomed: true}));
  getElement("brush").addEventListener("click", () => updateState({isPainting: !state.isPainting}));
  getElement("undo-stroke").addEventListener("click", () => updateState({strokes: state.strokes.slice(0, -1)}));
  getElement("clear-strokes").addEventListener("click", () => updateState({strokes: []}));
  divider.addEventListener("input", positionDivider);
  viewport.addEventListener("scroll", positionDivider);
  canvas.addEventListener("pointerdown", startDrag);
  new ResizeObserver(resizeCanvas).observe(stage);
  subscribe(renderStage);
}

function renderStage(state, previous) {
  const input = state.preview?.value;
  const [result, baseline] = state.results?.value ?? [];
  const isComparing = Boolean(input && result);
  linkFile(getElement("before"), (baseline ?? input)?.files.display);
  linkFile(getElement("after"), result?.files.display);
  getElement("after").hidden = divider.hidden = !isComparing;
  getElement("before-caption").textContent = input ? describeImage(baseline) : "";
  getElement("after-caption").textContent = isComparing ? describeImage(result) : "";

  frame.hidden = !input;
  getElement("placeholder").hidden = Boolean(state.files.left || state.loading);
  frame.classList.toggle("comparing", isComparing);
  frame.classList.toggle("zoomed", state.isZoomed);
  frame.classList.toggle("painting", state.isPainting);
  getElement("zoom-fit").ariaPressed = !state.isZoomed;
  getElement("zoom-full").ariaPressed = state.isZoomed;
  getElement("brush").ariaPressed = state.isPainting;
  getElement("undo-stroke").disabled = getElement("clear-strokes").disabled = state.strokes.length === 0;
  if (state.strokes !== previous.strokes) overlay.replaceChildren(...state.strokes.map(createPolyline));

  resizeCanvas();
  if (state.isZoomed && (!previous.isZoomed || input !== previous.preview?.value)) centerViewport();
}

function describeImage(result) {
  return result ? `Restored with ${result.model}` : "Input";
}

function resizeCanvas() {
  if (!state.preview?.value) return;
  const {width, height} = state.preview.value;
  const fitScale = Math.min(stage.clientWidth / width, stage.clientHeight / height);
  const scale = state.isZoomed ? 1 / devicePixelRatio : fitScale;
  canvas.style.width = `${width * scale}px`;
  canvas.style.height = `${height * scale}px`;
  overlay.setAttribute("viewBox", `0 0 ${width} ${height}`);
  positionDivider();
}

function centerViewport() {
  viewport.scrollTo(
    (viewport.scrollWidth - viewport.clientWidth) / 2,
    (viewport.scrollHeight - viewport.clientHeight) / 2,
  );
}

/** The divider is fixed to the frame, so it stays visible while a zoomed image scrolls under it. */
function positionDivider() {
  const offset = (divider.valueAsNumber / 100) * frame.clientWidth;
  frame.style.setProperty("--divider", `${offset}px`);
  // The negative insets keep the other image from showing through antialiased edges.
  const clipPath = `inset(-1px calc(100% - ${offset + viewport.scrollLeft}px) -1px -1px)`;
  getElement("before").style.clipPath = divider.hidden ? "" : clipPath;
}

function startDrag(event) {
  if (event.button !== 0) return;
  canvas.setPointerCapture(event.pointerId);
  if (state.isPainting) startStroke(event);
  const controller = new AbortController();
  canvas.addEventListener("pointermove", state.isPainting ? extendStroke : panViewport, {signal: controller.signal});
  canvas.addEventListener("lostpointercapture", () => controller.abort(), {once: true});
}

function panViewport(event) {
  viewport.scrollBy(-event.movementX, -event.movementY);
}

function startStroke(event) {
  const width = getElement("brush-size").valueAsNumber * getImagePixelsPerCssPixel();
  updateState({strokes: [...state.strokes, {width, points: [toImagePoint(event)]}]});
}

function extendStroke(event) {
  const stroke = state.strokes.at(-1);
  if (!stroke) return; // the capture was replaced during the drag
  updateState({strokes: state.strokes.with(-1, {...stroke, points: [...stroke.points, toImagePoint(event)]})});
}

function getImagePixelsPerCssPixel() {
  return state.preview.value.width / canvas.getBoundingClientRect().width;
}

function toImagePoint(event) {
  const {left, top} = canvas.getBoundingClientRect();
  return [event.clientX - left, event.clientY - top].map((offset) => offset * getImagePixelsPerCssPixel());
}

function createPolyline({width, points}) {
  const polyline = document.createElementNS(overlay.namespaceURI, "polyline");
  polyline.setAttribute("points", [points[0], ...points].join(" ")); // a single point would draw nothing
  polyline.setAttribute("stroke-width", width);
  return polyline;
}
