// A modal form that validates its fields, and stays open if its request fails.

import { showDialog, toast } from "./actions.js";
import { h } from "./dom.js";
import { button } from "./parts.js";

/**
 * @typedef {object} Field
 * @property {string} name
 * @property {string} label
 * @property {"textarea" | "checkbox"} [type] Default: one line of text.
 * @property {[value: string, label: string][]} [options] Makes the field a select.
 * @property {import("./amounts.js").Codec} [codec]
 * @property {string} [placeholder]
 * @property {boolean} [required]
 */

/** @typedef {Record<string, string | true | undefined>} FormValues An empty field is undefined. */

/**
 * @typedef {object} Form
 * @property {string} title
 * @property {string} [description]
 * @property {Field[]} [fields]
 * @property {object} [initialValues] By field name.
 * @property {string} submitLabel
 * @property {boolean} [isDestructive]
 * @property {(values: FormValues) => Promise<string>} submit Returns the confirmation message.
 */

/**
 * @param {Field} field
 * @param {Api.Int64 | boolean | undefined} value
 * @returns {HTMLInputElement}
 */
function createControl({ name, type, options, codec, placeholder, required }, value) {
  if (typeof value === "boolean" || type === "checkbox") {
    return h("input", { name, type, checked: Boolean(value) });
  }
  const control = h(
    options ? "select" : (type ?? "input"),
    { name, placeholder, required, autocomplete: "off" },
    options?.map(([value, label]) => h("option", { value }, label)),
  );
  if (value !== undefined) control.value = codec ? codec.format(value) : value;
  return control;
}

/**
 * @param {Field} field
 * @param {Api.Int64 | boolean | undefined} initialValue
 */
function createField(field, initialValue) {
  const { codec } = field;
  const control = createControl(field, initialValue);
  const preview = h("output");
  control.addEventListener("input", () => {
    if (!codec) return;
    try {
      preview.value = control.value.trim() && `= ${codec.format(codec.parse(control.value))}`;
      control.setCustomValidity("");
    } catch (error) {
      preview.value = /** @type {Error} */ (error).message;
      control.setCustomValidity(preview.value);
    }
  });
  const readValue = () => {
    if (field.type === "checkbox") return control.checked || undefined;
    if (!control.value.trim()) return undefined;
    if (codec) return codec.parse(control.value);
    return field.type === "textarea" ? control.value : control.value.trim();
  };
  const element = h("div.field", h("label", field.label, control), codec && preview);
  return { name: field.name, element, readValue };
}

/** @param {Form} form */
function showFormDialog(form) {
  const initialValues = new Map(Object.entries(form.initialValues ?? {}));
  const fields = (form.fields ?? []).map((field) =>
    createField(field, initialValues.get(field.name)),
  );
  const errorMessage = h("p.refusal", { role: "alert" });
  const submitButton = h(form.isDestructive ? "button.danger" : "button.primary", form.submitLabel);
  /** @param {SubmitEvent} event */
  const submitForm = async (event) => {
    event.preventDefault();
    submitButton.disabled = true;
    try {
      const values = Object.fromEntries(fields.map(({ name, readValue }) => [name, readValue()]));
      toast(await form.submit(values), "done");
      submitButton.closest("dialog")?.close();
    } catch (error) {
      errorMessage.textContent = /** @type {Error} */ (error).message;
      if (!errorMessage.checkVisibility()) toast(errorMessage.textContent, "refused");
      submitButton.disabled = false;
    }
    dispatchEvent(new Event("acted"));
  };
  const content = [
    form.description && h("p", form.description),
    fields.map(({ element }) => element),
    errorMessage,
  ];
  showDialog(form.title, content, submitButton, submitForm);
}

/**
 * @param {string} label
 * @param {() => Form | Promise<Form>} buildForm If it throws, a toast shows the error.
 * @param {string} [style]
 * @returns {HTMLButtonElement}
 */
export function renderFormButton(label, buildForm, style) {
  const openForm = () =>
    Promise.try(buildForm).then(showFormDialog, (error) => toast(error.message, "refused"));
  return button(label, openForm, style);
}
