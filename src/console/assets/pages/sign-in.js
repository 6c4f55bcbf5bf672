import { h } from "../dom.js";
import { signIn } from "../session.js";

export function signInPage(refusal) {
  const submit = (event) => {
    event.preventDefault();
    signIn(event.target.elements.token.value.trim());
  };
  return h(
    "form.sign-in",
    { "data-key": "sign-in", onsubmit: submit },
    h("h1", "Sign in"),
    refusal && h("p.refusal", { role: "alert" }, refusal),
    h("p", "Run ", h("code", "tasklease console"), " and open the link that it prints, or paste a token."),
    h(
      "label",
      "Token",
      h("input", { name: "token", type: "password", required: true, pattern: "[ -~]+", autocomplete: "off" }),
    ),
    h("button.primary", "Sign in"),
  );
}
