/**
 * The page's state: one immutable value, from which everything on the page is rendered.
 *
 * A key holds either an input or a task. A task is null, or `{controller}` while it is pending, and then also has a
 * `value` or an `error`. It is aborted and cleared whenever one of its inputs changes or another task replaces it.
 */

/** The inputs of each task. */
const TASK_INPUTS = {
  loading: ["files"], // of a rendered capture into `files`
  preview: ["files", "decoding"],
  results: ["files", "decoding", "swap", "metadata", "model", "baseline", "strength", "strokes"],
  rendering: ["photo", "renderOptions"],
};

/** The inputs that belong to one capture, and must not carry over to the next. */
export const EMPTY_CAPTURE = {
  files: {left: null, right: null, image: null},
  sample: null,
  renderDescription: "",
  decoding: {camera: "", transfer: "", axis: ""},
  swap: false,
  strokes: [],
};

export let state = {
  ...EMPTY_CAPTURE,
  tab: "restore",
  model: "",
  baseline: "", // the model left of the divider, or "" for the input
  strength: 1,
  metadata: "",
  isZoomed: false,
  isPainting: false,
  photo: null,
  renderOptions: {},
  loading: null,
  preview: null,
  results: null,
  rendering: null,
};

const listeners = [];

/** Call `listener(state, previousState)` after every update. */
export function subscribe(listener) {
  listeners.push(listener);
}

/** Merge `changes` into the state, and clear the tasks whose inputs they change. */
export function updateState(changes) {
  const previous = state;
  state = {...previous, ...changes};
  for (const [key, inputs] of Object.entries(TASK_INPUTS)) {
    if (inputs.some((input) => state[input] !== previous[input])) state[key] = null;
    if (state[key]?.controller !== previous[key]?.controller) previous[key]?.controller.abort();
  }
  for (const listener of listeners) listener(state, previous);
}

/**
 * Run `computeValue(abortSignal)` as the task `key`, replacing any earlier one.
 * Resolves to its value, or to undefined if it failed or was superseded.
 */
export async function runTask(key, computeValue) {
  const controller = new AbortController();
  updateState({[key]: {controller}});
  const outcome = await computeValue(controller.signal).then((value) => ({value}), (error) => ({error}));
  if (controller.signal.aborted) return undefined;
  updateState({[key]: {controller, ...outcome}});
  return outcome.value;
}

export function isPending(task) {
  return task !== null && !task.value && !task.error;
}
