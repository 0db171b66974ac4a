/** The entry point: fills the controls with the server's choices, and switches between the tabs. */

import {fetchChoices} from "./api.js";
import {getElement, showStatus} from "./dom.js";
import {initializeObstructTab} from "./obstruct.js";
import {initializeRestoreTab} from "./restore.js";
import {initializeStage} from "./stage.js";
import {subscribe, updateState} from "./store.js";

const TABS = ["restore", "obstruct"];

function renderTabs(state) {
  for (const tab of TABS) {
    getElement(tab).hidden = tab !== state.tab;
    getElement(`${tab}-tab`).ariaSelected = tab === state.tab;
  }
}

function initializePage(choices) {
  for (const [id, values] of Object.entries(choices.selects)) {
    getElement(id).append(...values.map((value) => new Option(value)));
  }
  for (const tab of TABS) getElement(`${tab}-tab`).addEventListener("click", () => updateState({tab}));
  // A file that is dropped outside a file input would replace the page.
  for (const type of ["dragover", "drop"]) {
    document.addEventListener(type, (event) => {
      if (event.target.type !== "file") event.preventDefault();
    });
  }
  initializeObstructTab(choices);
  subscribe(renderTabs);
  initializeRestoreTab(choices);
  initializeStage();
  updateState({model: choices.defaultModel});
}

fetchChoices().then(initializePage, (error) => showStatus(getElement("startup-error"), error));
