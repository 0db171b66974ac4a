/** DOM helpers. User strings reach the page only through `textContent` and attributes, never as HTML. */

const FILENAME_TAIL_LENGTH = 16; // the end of a name, such as _left.png, usually identifies the view

export function getElement(id) {
  return document.getElementById(id);
}

export function cloneTemplate(id) {
  return getElement(id).content.cloneNode(true);
}

const linkedFiles = new WeakMap();

/** Point `attribute` of `element` at `file`, or remove it if there is no file. The previous object URL is revoked. */
export function linkFile(element, file, attribute = "src") {
  if (linkedFiles.get(element) === file) return;
  linkedFiles.set(element, file);
  URL.revokeObjectURL(element.getAttribute(attribute));
  element.removeAttribute(attribute);
  if (file) element.setAttribute(attribute, URL.createObjectURL(file));
}

/** Show `error` in the status `element`, or else `message`. */
export function showStatus(element, error, message) {
  const content = error ? `Error: ${error.message}` : message;
  if (element.textContent !== content) element.textContent = content; // screen readers announce every assignment
  element.classList.toggle("error", Boolean(error));
}

/** A labeled file input that accepts drops. It dispatches "filechange" with the File, or null, as its `detail`. */
class FileField extends HTMLElement {
  connectedCallback() {
    this.append(cloneTemplate("file-field-template"));
    const label = this.getAttribute("label");
    const input = this.querySelector("input");
    const removeButton = this.querySelector("button");
    this.querySelector(".label").textContent = label;
    input.ariaLabel = label;
    removeButton.ariaLabel = `Remove the ${label.toLowerCase()}`;

    const dispatchFile = (detail) => this.dispatchEvent(new CustomEvent("filechange", {detail}));
    input.addEventListener("change", () => {
      const [file] = input.files;
      input.value = ""; // otherwise selecting the same file again fires no event
      if (file) dispatchFile(file);
    });
    removeButton.addEventListener("click", () => dispatchFile(null));
  }

  showFile(file) {
    const name = file?.name ?? "Drop a file here, or click to choose one";
    const characters = [...name];
    this.querySelector(".head").textContent = characters.slice(0, -FILENAME_TAIL_LENGTH).join("");
    this.querySelector(".tail").textContent = characters.slice(-FILENAME_TAIL_LENGTH).join("");
    this.querySelector(".note").textContent = file ? "" : this.getAttribute("hint");
    this.querySelector("input").title = name;
    this.querySelector("button").hidden = !file;
    this.classList.toggle("filled", Boolean(file));
  }
}

customElements.define("file-field", FileField);
